"""The models. These files import only each other, torch and transformers, because the Hub copies them."""

# Importing transformers registers the models, which must not happen halfway through one of their own modules.
import transformers  # noqa: F401
