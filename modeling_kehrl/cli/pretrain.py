"""`kehrl pretrain`: train an encoder on a corpus and a knowledge graph."""

import json

from ..graph.summary import format_sample_triples
from ..hub.push import take_over_push
from ..inference.answering import GraphAnswerer
from ..inference.explain import explain
from ..reporting.answers import print_answers
from ..reporting.heat_map import print_explanation
from ..reporting.summary import NO_HELD_OUT_MESSAGE, SCORE_COLUMNS, build_score_rows, describe_data
from ..reporting.terminal import print_lines, print_table
from ..sample import SAMPLES
from ..training.arguments import add_setting_flags, build_training_parser, parse_arguments
from ..training.options import TRAINING_DEFAULTS, PretrainingOptions, infer_training_defaults
from ..training.run import PretrainingRun
from ..training.session import RunAlreadyFinished, TrainingSession
from ..utils.run_layout import CARD_FILE, REPORT_FILE


def _print_results(run: PretrainingRun, score_rows: list) -> None:
    if score_rows:
        print_table(SCORE_COLUMNS, score_rows)
    if run.held_out is None:
        print_lines(NO_HELD_OUT_MESSAGE)
    if run.options.sample:
        print_explanation(explain(run.model, run.processor, SAMPLES[run.options.sample].example))
        if run.model.trains_questions:
            for result in GraphAnswerer(run.model, run.processor).answer_questions(
                SAMPLES[run.options.sample].questions
            ):
                print_lines("", f"kehrl ask {run.args.output_dir} {json.dumps(result.question, ensure_ascii=False)}")
                print_answers(result)
            print_lines("")


def main(argv: list[str]) -> None:
    description = (
        "Train an encoder on a knowledge graph, and optionally a corpus. With neither, train on the bundled sample."
    )
    defaults = TRAINING_DEFAULTS | {"num_train_epochs": None}
    parser = build_training_parser(PretrainingOptions, defaults, prog="kehrl pretrain", description=description)
    add_setting_flags(parser)
    options, args, setting_flags = parse_arguments(parser, argv, infer_training_defaults)
    settings = {name: value for name, value in vars(setting_flags).items() if value is not None}

    is_main_process = args.process_index == 0
    with TrainingSession(args, options.overwrite_output_dir, [CARD_FILE]) as session:
        run, directory = PretrainingRun(options, args, settings), session.directory
        push = take_over_push(args)
        if is_main_process:
            print_lines(*describe_data(run.build_data_record()), *format_sample_triples(run.processor.graph))
        try:
            record = run.train(session)
        except RunAlreadyFinished as finished:
            outcome = str(finished)
        else:
            locations = f"The model is in {directory}, and its report is {directory / REPORT_FILE}"
            outcome = f"{session.describe_steps()}. {locations}"
            if is_main_process:
                _print_results(run, build_score_rows(record))
        if is_main_process:
            print_lines(outcome)
            if url := push(directory):
                print_lines(f"Pushed to {url}")
