site_name: modeling_kehrl
site_description: Teach a Transformers encoder a knowledge graph
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
markdown_extensions:
  - pymdownx.superfences
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Inputs:
      - graphs.md
      - data.md
      - linking.md
  - Training:
      - pretraining.md
      - fine-tuning.md
      - chinese.md
      - distributed.md
  - Using a model:
      - question-answering.md
      - probing.md
      - hub.md
  - Reference:
      - reference.md
      - settings.md
      - api.md
  - Background:
      - method.md
      - results.md
      - performance.md
      - architecture.md
