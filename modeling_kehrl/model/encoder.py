"""The KEHRL method. `KehrlEncoderBase.forward` is the step that every model runs; subclasses supply the head."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput, can_return_tuple

from .acceleration import call_encoder, call_with_compiled_encoder, use_sparse_embeddings
from .actions import Action
from .answering import QuestionOutput, Questions, compute_question_losses, select_subjects
from .backbone import encode_packed, inference_context, run_fsdp_dummy_passes
from .base import KehrlPreTrainedModel
from .features import compute_features
from .injection import VectorInjection, append_triples
from .inputs import Batch, Candidates, Knowledge, Rows
from .objectives import POLICIES, POLICY_METRICS, PolicyLosses, Rewards, Selection, build_metric, compute_policy_losses
from .policies import KnowledgeSelector, Observation
from .safeguards import require_model_loss
from .segments import scatter_to_mask
from .states import compute_states


@dataclass
class KehrlOutput(ModelOutput):
    """The output of every Kehrl model. A field that does not apply is None.

    Attributes:
        loss: In training, the weighted sum of the terms below (Eq. 16). In evaluation, the head's loss alone.
        logits: The head's logits, in the shape that the stock head gives.
        start_logits: `(batch, length)`, for question answering.
        end_logits: `(batch, length)`, for question answering.
        seq_relationship_logits: `(batch, 2)`: the second sentence follows the first, or is random.
        last_hidden_state: `(batch, length, hidden)`, from `KehrlModel`.
        hidden_states: The backbone's, on request. Closed-book only.
        attentions: The backbone's, on request. Closed-book only.
        mlm_loss: The masked-LM term.
        next_sentence_loss: The next-sentence term.
        task_loss: A task head's term.
        question_loss: The term of `questions`, if they have targets. Alone, it is their sum, and `loss` their mean.
        entity_loss: The entity policy's term (Eq. 15), in training.
        triple_loss: The triple policy's term (Eq. 15), in training.
        mention_probs: `(batch, mentions)` keep probabilities, if the batch has a candidate.
        mention_kept: `(batch, mentions)`, true at the kept mentions.
        triple_probs: `(batch, candidates)` keep probabilities, which are zero under a dropped mention.
        triple_kept: `(batch, candidates)`, true at the injected triples.
        metrics: `[[sum, count]]` of each metric that `KehrlCallback` logs, in training.
        answering: The policies' first decisions, if the call has `questions` and no other input.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    start_logits: Tensor | None = None
    end_logits: Tensor | None = None
    seq_relationship_logits: Tensor | None = None
    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    mlm_loss: Tensor | None = None
    next_sentence_loss: Tensor | None = None
    task_loss: Tensor | None = None
    question_loss: Tensor | None = None
    entity_loss: Tensor | None = None
    triple_loss: Tensor | None = None
    mention_probs: Tensor | None = None
    mention_kept: Tensor | None = None
    triple_probs: Tensor | None = None
    triple_kept: Tensor | None = None
    metrics: dict[str, Tensor] | None = None
    answering: QuestionOutput | None = None


class HeadOutput(NamedTuple):
    fields: dict[str, Any]  # of `KehrlOutput`
    losses: Mapping[str, Tensor] = {}  # by term, each summed over the labels; empty without labels
    label_count: Any = None  # a scalar tensor, if there are losses
    rewards: Rewards | None = None  # if this pass had no dropout, so that it can supply them


class KehrlEncoderBase(KehrlPreTrainedModel):
    """A backbone with both policies. A subclass sets `backbone`, calls `add_policies`, and implements the head."""

    head_input_names: ClassVar[tuple[str, ...]] = ("num_items_in_batch",)  # keyword arguments that the head reads

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        knowledge: Mapping[str, Tensor] | None = None,
        labels: Tensor | None = None,
        questions: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> KehrlOutput:
        """Selects mentions and triples, injects them, and predicts. Equation numbers are the KEHRL paper's.

        Args:
            input_ids: `(batch, length)`.
            attention_mask: `(batch, length)`.
            token_type_ids: `(batch, length)`.
            knowledge: Mentions and candidate triples, from `KehrlProcessor` or the collator. Without it, the call is
                closed-book.
            labels: The targets, in the shape that the model's class describes. -100 is ignored.
            questions: Questions about the graph, with the fields of `Questions`. Alone, they are answered. Beside
                `input_ids` and `labels`, they train the policies.
            **kwargs: The head's arguments, which the model's class describes, and `num_items_in_batch`, the divisor
                of the summed losses. Any other, such as `output_hidden_states`, goes to the backbone, and works
                closed-book only.

        Returns:
            The logits, the losses and the policies' selections.
        """
        if questions is not None and input_ids is None:
            return self.forward_questions(Questions(**questions))
        batch = self.build_batch(input_ids, attention_mask, token_type_ids, knowledge, labels, kwargs)
        if questions is not None and self.training:  # as for masks, the policies read a pass without gradients
            batch.question_loss = self.forward_questions(Questions(**questions), trains_encoder=False).question_loss
        if (mentions := batch.knowledge) is None or (candidates := batch.candidates) is None:
            return self.forward_closed_book(batch)
        observation, baseline = self.encode_context(batch)  # Eq. 1, 5, 9-12: states, from a closed-book pass
        triple_logits = self.selector.score_triples(observation, candidates)  # Eq. 6
        entity_action = self.selector.select_mentions(observation, mentions, candidates, triple_logits)  # Eq. 2, 3
        triple_action = self.selector.select_triples(observation, candidates, triple_logits, entity_action)  # Eq. 7
        rows, injected = self.inject_triples(batch, observation, triple_action)
        hidden_states = self.encode_rows(batch, rows, batch.output_mask)
        head = self.apply_head(hidden_states, batch)  # the MLM loss, or a task's
        selection = Selection(entity_action, triple_action, injected, mentions.candidate_mentions)
        policy_losses = None
        if self.training and head.losses:
            rewards = head.rewards or self.run_reward_pass(batch, rows, injected.any(1), baseline)  # Eq. 4, 8
            answers = batch.head_inputs.get("answers")
            policy_losses = compute_policy_losses(selection, rewards, baseline, answers, self.config)  # Eq. 13-15
        losses = self.combine_losses(batch, head, policy_losses)  # Eq. 16
        return self.build_output(hidden_states, head, losses, selection)

    def forward_questions(self, questions: Questions, trains_encoder: bool = True) -> KehrlOutput:
        """Encodes each question once. The entity policy scores its subjects, and the triple policy the hops."""
        questions = questions.drop_padding_rows()
        if not len(questions.input_ids):  # DataParallel's slice of a small batch
            return KehrlOutput(loss=(zero := questions.subject_features.sum()), question_loss=zero)
        rows = Rows(questions.input_ids, questions.attention_mask.bool())
        with nullcontext() if trains_encoder else inference_context(self):
            hidden_states = scatter_to_mask(encode_packed(self.text_encoder, rows), rows.attention_mask)
        with torch.autocast(hidden_states.device.type, enabled=False):
            output = select_subjects(self.selector, self.get_input_embeddings(), hidden_states.float(), questions)
            if questions.path_subjects is None:
                return KehrlOutput(answering=output)
            losses = compute_question_losses(self.selector, output, questions)
        return KehrlOutput(loss=losses.mean(), question_loss=losses.sum())

    def apply_head(self, hidden_states: Tensor, batch: Batch) -> HeadOutput:
        """Computes the logits and summed losses, from `(batch, length, hidden)` states."""
        raise NotImplementedError

    def score_rows(
        self, hidden_states: Tensor, batch: Batch, token_mask: Tensor
    ) -> tuple[Tensor | None, Rewards | None]:
        """Scores an inference pass over the tokens in the `(batch, length)` `token_mask`.

        Returns:
            `(masks, vocabulary)` log-probabilities if the head fills masks, and the rewards if `needs_rewards`.
        """
        raise NotImplementedError

    def build_batch(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
        knowledge: Mapping[str, Tensor] | None,
        labels: Tensor | None,
        kwargs: dict[str, Any],
    ) -> Batch:
        head_inputs = {name: kwargs.pop(name, None) for name in self.head_input_names}
        options = {name: value for name, value in kwargs.items() if value is not None and value is not False}
        if (tokens := options.get("inputs_embeds") if input_ids is None else input_ids) is None:
            raise ValueError("either input_ids or inputs_embeds is required")
        mask = tokens.new_ones(tokens.shape[:2]) if attention_mask is None else attention_mask
        batch = Batch(Rows(tokens, mask.bool(), token_type_ids), None, None, labels, head_inputs)
        if knowledge is not None:
            batch.knowledge = Knowledge(**knowledge)
            if knowledge["candidate_mentions"].ge(0).any():
                batch.candidates = Candidates.from_knowledge(batch.knowledge)
        if options and batch.candidates:
            raise ValueError(f"{', '.join(options)} cannot be combined with knowledge")
        if options or self.needs_padded_call(batch):
            options |= {} if token_type_ids is None else {"token_type_ids": token_type_ids}
            batch.stock_inputs = {"input_ids": input_ids, "attention_mask": attention_mask, **options}
        return batch

    def needs_padded_call(self, batch: Batch) -> bool:
        """Whether a closed-book call must return the stock model's values at padding too."""
        return False

    def needs_rewards(self, batch: Batch) -> bool:
        return batch.labels is not None and batch.knowledge is not None and self.config.needs_observation

    def select_reward_rows(self, rows: Rows, row_mask: Tensor) -> Rows:
        """Returns the rows on which the rewards of those in the `(batch,)` `row_mask` depend."""
        return rows.select_rows(row_mask)

    def forward_closed_book(self, batch: Batch) -> KehrlOutput:
        """The step for a batch without candidates."""
        if batch.knowledge is not None and self.config.needs_observation:
            run_fsdp_dummy_passes(self.text_encoder, 1 + (self.config.triple_encoder == "backbone"))
        fields = {}
        if batch.stock_inputs:
            output = call_encoder(self.text_encoder, return_dict=True, **batch.stock_inputs)
            hidden_states = output.last_hidden_state
            fields = {name: output.get(name) for name in ("hidden_states", "attentions")}
        else:
            hidden_states = self.encode_rows(batch, batch.rows, batch.output_mask)
        head = self.apply_head(hidden_states, batch)
        if self.training and self.needs_rewards(batch) and not head.rewards:
            run_fsdp_dummy_passes(self.text_encoder, 1)
        if batch.knowledge is not None and batch.knowledge.candidate_keys.numel():
            # A slice of a batch whose other rows have candidates. DataParallel needs the same fields from each slice.
            shapes = {"mention": batch.knowledge.mention_counts, "triple": batch.knowledge.candidate_keys}
            for level, like in shapes.items():
                fields |= {
                    f"{level}_probs": torch.zeros_like(like).float(),
                    f"{level}_kept": torch.zeros_like(like).bool(),
                }
        return KehrlOutput(**fields | head.fields | self.combine_losses(batch, head))

    def encode_rows(self, batch: Batch, rows: Rows, output_mask: Tensor | None = None) -> Tensor:
        """Returns `(batch, length, hidden)` states of the batch's own tokens, without any appended triples."""
        length = batch.rows.tokens.shape[1]
        with use_sparse_embeddings(self.backbone, output_mask is not None and not self.config.next_sentence):
            if output_mask is not None:
                output_mask = nn.functional.pad(output_mask, (0, rows.tokens.shape[1] - length))
            return scatter_to_mask(encode_packed(self.text_encoder, rows, output_mask), rows.attention_mask)[:, :length]

    def encode_context(self, batch: Batch) -> tuple[Observation | None, Rewards | None]:
        """Encodes the rows closed-book, without gradients or dropout.

        Returns:
            The policies' input, and the rewards' baseline of Eq. 15. Both are None under rules that need neither.
        """
        knowledge, candidates, embeddings = batch.knowledge, batch.candidates, self.get_input_embeddings()
        if knowledge is None or candidates is None or not self.config.needs_observation:
            return None, None
        if not self.training:  # evaluation has no use for a baseline
            batch = Batch(batch.rows, knowledge, candidates, None, batch.head_inputs)
        rows = self.select_reward_rows(batch.rows, candidates.mask.any(1))
        triples = Rows(candidates.triple_ids, candidates.triple_parts > 0)
        with inference_context(self):
            hidden_states = self.encode_rows(batch, rows)
            mask_log_probs, baseline = self.score_rows(hidden_states, batch, rows.attention_mask)
            if self.config.triple_encoder == "backbone":
                row_vectors, triple_vectors = hidden_states, encode_packed(self.text_encoder, triples)
            else:
                row_vectors, triple_vectors = (
                    embeddings(rows.tokens),
                    embeddings(triples.tokens[triples.attention_mask]),
                )
            with torch.autocast(hidden_states.device.type, enabled=False):
                vector_rows = rows._replace(tokens=row_vectors.float())
                states = compute_states(vector_rows, triple_vectors.float(), knowledge, candidates)  # Eq. 9-11
                features = compute_features(
                    hidden_states.float(), mask_log_probs, embeddings, rows, knowledge, candidates
                )
        return Observation(states, features), baseline

    def inject_triples(self, batch: Batch, observation: Observation | None, action: Action) -> tuple[Rows, Tensor]:
        """Returns the rows with the kept triples in them, and the `(batch, candidates)` mask of those that fitted."""
        assert batch.knowledge is not None
        if self.config.injection == "text":
            return append_triples(batch.rows, batch.knowledge, action, self.config.max_positions)
        assert observation is not None
        inputs = (
            self.get_input_embeddings(),
            observation.states.triples,
            batch.knowledge.mention_spans,
            batch.candidates,
        )
        with use_sparse_embeddings(self.backbone, batch.output_mask is not None and not self.config.next_sentence):
            return self.vector_injection(batch.rows, *inputs, action.kept), action.kept

    def run_reward_pass(self, batch: Batch, rows: Rows, is_changed: Tensor, baseline: Rewards | None) -> Rewards | None:
        """Encodes the `(batch,)` changed rows again without dropout, whose noise would otherwise pass for reward."""
        if baseline is None:
            return None
        if not is_changed.any():
            run_fsdp_dummy_passes(self.text_encoder, 1)
            return baseline
        rows = self.select_reward_rows(rows, is_changed)
        with inference_context(self):
            hidden_states = self.encode_rows(batch, rows)
            return self.score_rows(hidden_states, batch, rows.attention_mask[:, : hidden_states.shape[1]])[1]

    def combine_losses(self, batch: Batch, head: HeadOutput, policies: PolicyLosses | None = None) -> dict[str, Any]:
        """Eq. 16. Every term is divided by the label count of the whole accumulated batch, if the Trainer gives it."""
        if not head.losses:
            return {}
        policy_losses, metrics = policies or ({}, {})
        divisor = batch.head_inputs["num_items_in_batch"]
        divisor = torch.as_tensor(head.label_count if divisor is None else divisor, device=head.label_count.device)
        zero, divisor = torch.zeros((), device=divisor.device), divisor.reshape(()).clamp(min=1)
        totals = {**head.losses, **dict.fromkeys(POLICIES if self.training else (), zero), **policy_losses}
        if batch.question_loss is not None:
            totals["question"] = batch.question_loss
        terms = {f"{name}_loss": total / divisor for name, total in totals.items()}
        if not self.training:
            return terms | {"loss": torch.stack([*terms.values()]).sum(0)}
        loss = sum(getattr(self.config, f"{name}_weight", 1.0) * terms[f"{name}_loss"] for name in totals)
        # Every rank needs a gradient for every parameter, and every replica the same metrics, even without candidates.
        unused = sum(p.sum() for module in (self.selector, self.vector_injection) for p in module.parameters())
        metrics = dict.fromkeys(POLICY_METRICS, zero.expand(1, 2)) | metrics
        metrics |= {f"{name}_loss": build_metric(total, head.label_count) for name, total in totals.items()}
        return terms | {"loss": loss + 0 * unused, "metrics": metrics}

    def build_output(
        self, hidden_states: Tensor, head: HeadOutput, losses: dict[str, Any], selection: Selection
    ) -> KehrlOutput:
        mentions, triples, injected, _ = selection
        is_trained_here = "last_hidden_state" not in head.fields  # a bare encoder has no loss of its own
        if self.training and is_trained_here and (mentions.log_prob.requires_grad or triples.log_prob.requires_grad):
            require_model_loss([hidden_states, *head.fields.values()], head.losses.values())
        fields: dict[str, Any] = head.fields | {"mention_probs": mentions.probs, "mention_kept": mentions.kept}
        return KehrlOutput(**fields | losses, triple_probs=triples.probs, triple_kept=injected)

    def add_policies(self) -> None:
        config, embedding_size = self.config, self.get_input_embeddings().embedding_dim
        state_size = config.text_config.hidden_size if config.triple_encoder == "backbone" else embedding_size
        self.selector = KnowledgeSelector(config, state_size, embedding_size)
        self.vector_injection = VectorInjection(state_size, embedding_size)
        self.post_init()
        if not self.trains_questions:
            self.selector.freeze_question_weights()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return call_with_compiled_encoder(super().__call__, *args, **kwargs)
        return super().__call__(*args, **kwargs)
