"""The general English and Chinese wording of questions. Nothing here depends on one graph or one benchmark."""

import re
from enum import IntEnum
from functools import lru_cache
from random import Random
from typing import NamedTuple

HAN = re.compile("[\u4e00-\u9fff]")
_PREPOSITIONS = frozenset({"about", "after", "as", "at", "by", "for", "from", "in", "into", "of", "on", "to", "with"})
_FUNCTION_WORDS = _PREPOSITIONS | frozenset(["a", "an", "and", "are", "has", "have", "is", "or", "the", "was"])
_SUFFIX = re.compile("(?<=...)(?:ed|ten|ers?|ors?|ing|ion|e?s|e)$")


class LabelForm(IntEnum):
    NOUN = 0  # "capital": the tail is the capital of the head
    PASSIVE = 1  # "directed by": the tail directed the head
    PREDICATE = 2  # "reports to": the head reports to the tail


class AnswerType(NamedTuple):
    interrogative: str  # a pattern
    examples: str  # of such answers
    labels: str  # of relations that have such answers


ANSWER_TYPES = (
    AnswerType(r"\bwhen\b|\b(?:what|which) (?:year|date)", "1975 1992 2004 2018 March June", "date year time"),
    AnswerType(r"\bhow (?:much|many|long|old|far|big|tall)\b", "3 12 45 250 1000", "number amount total"),
    AnswerType(r"\bwhere\b", "London Paris Chicago Tokyo Berlin Texas India University", "place location city"),
    AnswerType(r"\bwho(?:m|se)?\b", "John Mary David Anna Carlos Peter Smith Miller Chen Inc", "person by"),
    AnswerType("什么时候|何时|哪一?[年天]", "1992年 2018年 3月 6日", "日期 时间 年份"),
    AnswerType("多少|几|多[长大高重远久]", "3 12 45 250 1000", "数量 价"),
    AnswerType("哪里|哪儿|何处|什么地方", "北京 上海 广州 中国 省 市", "地点 位置"),
    AnswerType("谁", "王伟 李娜 张明 刘华 陈军", "人 者"),
)


def find_answer_type(question: str) -> AnswerType | None:
    """Returns the type that the question's first interrogative asks for. A later "who" begins a relative clause.

    >>> find_answer_type("Where was she born?").labels, find_answer_type("Which people who act sing?")
    ('place location city', None)
    """
    question = question.lower()
    starts = {
        answer_type: match.start()
        for answer_type in ANSWER_TYPES
        if (match := re.search(answer_type.interrogative, question))
    }
    generic = re.search(r"\b(?:what|which)\b", question)
    first = min(starts, key=starts.__getitem__, default=None)
    return None if first is None or (generic and generic.start() < starts[first]) else first


def classify_label(label: str) -> LabelForm:
    """
    >>> [classify_label(label).name for label in ("has genre", "directed by", "reports to")]
    ['NOUN', 'PASSIVE', 'PREDICATE']
    """
    last_word = label.lower().rpartition(" ")[2]
    if last_word == "by":
        return LabelForm.PASSIVE
    return LabelForm.PREDICATE if last_word in _PREPOSITIONS or label.endswith("于") else LabelForm.NOUN


def write_plain_question(subject: str, label: str) -> str:
    """Asks for the tails of a head and a relation.

    >>> [write_plain_question("X", label) for label in ("capital", "founded by", "首都")]
    ['What is the capital of X?', 'What is X founded by?', 'X的首都是什么？']
    """
    if HAN.search(label):
        return f"{subject}的{label}是什么？"
    return (
        f"What is the {label} of {subject}?"
        if classify_label(label) == LabelForm.NOUN
        else f"What is {subject} {label}?"
    )


class Frames(NamedTuple):
    """Templates of one hop, separated by "|". {x} is where it starts, {r} the label, and {n} and {w} are fillers."""

    phrases: str  # that name the hop's end, inside a longer question
    questions: str  # that ask for it


# The hop ends at the label's noun or agent: "the author of X", "who wrote X".
_TO_AGENT = Frames(
    "the {r} of {x}|the {r} of {x}|{x}'s {r}|{x} {r}|the {x} {r}|the {n} who {r} {x}|the {n} that {r} {x}",
    "{w} {r} {x}|{w} {r} {x}|{w} is the {r} of {x}|{w} {r} is {x}|{w} {r} does {x} have|{x} has {w} {r}"
    "|{x} was {r} by {w}"
    "|{w} was {x} {r} by|{w} {r} is {x} in|{w} is the {r} for {x}|{w} {r} in {x}|{w} was {x} {r}|{w} did {x} {r}"
    "|{x} is {r} in {w}|in {w} {r} is {x}",
)
# The hop starts there: "the books whose author is X", "what did X write".
_FROM_AGENT = Frames(
    "the {n} {r} by {x}|the {n} {r} by {x}|{n} {r} by {x}|the {n} that {x} {r}|the {n} whose {r} is {x}"
    "|the {n} with {r} {x}"
    "|the {n} {x} {r}|{x} {r} {n}",
    "{w} did {x} {r}|{w} does {x} {r}|{w} has {x} {r}|{w} was {r} by {x}|{x} {r} {w}|{w} is {x} the {r} of"
    "|{x} is the {r} of {w}|{w} has {x} as its {r}|{w} has the {r} {x}|{w} did {x} {r} in|{w} have {r} {x}",
)
_TO_OBJECT = Frames(
    "the {n} that {x} {r}|the {n} {x} is {r}",
    "{w} is {x} {r}|{w} does {x} {r}|{x} {r} {w}|{x} is {r} {w}|{w} was {x} {r}",
)
_FROM_OBJECT = Frames(
    "the {n} that {r} {x}|the {n} {r} {x}|{n} which are {r} {x}", "{w} {r} {x}|{w} is {r} {x}|{w} are {r} {x}"
)
# Two hops, there and back along one relation.
_SHARED = Frames(
    "the {n} that share {r} with {x}|the {n} with the same {r} as {x}|the other {n} of the {r} of {x}",
    "{w} has the same {r} as {x}|{w} shares a {r} with {x}|{w} else did the {r} of {x} {r}"
    "|{x}'s {r} is also the {r} of {w}"
    "|{w} {r} together with {x}|{w} is a co-{r} of {x}|{w} other {n} have {x}'s {r}",
)
_PHRASE_QUESTIONS = "{w} is {x}|{w} are {x}|{w} was {x}|name {x}|list {x}|tell me {x}|{x} is {w}|{x}|do you know {x}"
_NOUNS = [
    "things",
    "ones",
    "people",
    "person",
    "items",
    "works",
    "entities",
    "companies",
    "places",
    "products",
    "titles",
    "groups",
    "books",
    "models",
]

_ZH_FORWARD = Frames(
    "{x}的{r}|{x}{r}的{n}", "{x}的{r}是{w}|{x}{r}{w}|{x}有{w}{r}|{w}是{x}的{r}|{x}是{w}{r}的|{x}在{w}{r}"
)
_ZH_INVERSE = Frames("{r}是{x}的{n}|以{x}为{r}的{n}|{r}{x}的{n}", "{w}的{r}是{x}|{x}是{w}的{r}|{w}{r}{x}|{w}以{x}为{r}")
_ZH_SHARED = Frames("和{x}{r}相同的{n}", "{w}和{x}的{r}相同|{w}与{x}有同样的{r}")
_ZH_PHRASE_QUESTIONS = "{x}是{w}|{x}有{w}|请问{x}是{w}|列出{x}|{x}"
_ZH_NOUNS = ["东西", "人", "公司", "作品", "产品", "地方"]
# An interrogative that suits the relations whose labels match the pattern.
_INTERROGATIVES = {
    r"year|date|time\b": "when",
    "place|location|located|city|country|residence|capital": "where",
    r" by$|(?:[eo]r|ist|ent|spouse|child|sibling|person)s?$": "who",
    "日期|时间|年": "什么时候",
    "地|位于": "哪里",
    "[人者师长员]$": "谁",
}


@lru_cache(maxsize=4096)
def _find_inflections(word: str) -> list[str]:
    """Returns the common English words that have the stem of `word`.

    >>> "director" in _find_inflections("directed")
    True
    """
    from wordfreq import get_frequency_dict  # slow to import

    stem, words = _SUFFIX.sub("", word), get_frequency_dict("en", "small")
    suffixes = ("", "e", "s", "es", "ed", "er", "ers", "or", "ors", "ing")
    return [word, *(stem + suffix for suffix in suffixes if stem + suffix in words)]


class QuestionWriter:
    """Writes questions that vary in wording. Many are ungrammatical, as the part of speech of a label is unknown."""

    def __init__(self, random: Random, is_chinese: bool) -> None:
        self.random, self.is_chinese = random, is_chinese

    def write_question(
        self, subject: str, hops: list[tuple[str, bool]], constraint: tuple[str, str, bool] | None = None
    ) -> str:
        """Asks for the end of a path.

        Args:
            subject: The text that stands for the start of the path.
            hops: The label of each hop, and whether it leads from tail to head.
            constraint: The subject, label and direction of a second one-hop path to the same answers.
        """
        random, text, hops = self.random, subject, list(hops)
        interrogative, is_question = self._choose_interrogative(*hops[-1]), False
        while hops:
            label, is_inverse = hops.pop(0)
            frames = self._select_frames(label, is_inverse)
            if hops[:1] == [(label, not is_inverse)] and random.random() < 0.6:
                frames, _ = _ZH_SHARED if self.is_chinese else _SHARED, hops.pop(0)
            is_question = not hops and random.random() < 0.7
            text = self._fill(frames.questions if is_question else frames.phrases, text, label, interrogative)
        if constraint:
            other, label, is_inverse = constraint
            clause = self._fill(self._select_frames(label, is_inverse).questions, other, label, "")
            text += ("并且" if self.is_chinese else random.choice([" and", " that", ""])) + clause
        if not is_question:
            text = self._fill(_ZH_PHRASE_QUESTIONS if self.is_chinese else _PHRASE_QUESTIONS, text, "", interrogative)
        text = " ".join(text.split())
        if random.random() < 0.3:
            return text
        return text[0].upper() + text[1:] + ("？" if self.is_chinese else "?")

    def write_cue(self, subject: str, cue: str | None) -> str:
        """Puts a description before the subject: the name of a neighbor, or else any noun."""
        cue = cue or self.random.choice(_ZH_NOUNS if self.is_chinese else _NOUNS).removesuffix("s")
        return cue + subject if self.is_chinese else f"the {cue} {subject}"

    def _select_frames(self, label: str, is_inverse: bool) -> Frames:
        if self.is_chinese:
            return _ZH_INVERSE if is_inverse else _ZH_FORWARD
        if classify_label(label) == LabelForm.PREDICATE:
            return _FROM_OBJECT if is_inverse else _TO_OBJECT
        return _FROM_AGENT if is_inverse else _TO_AGENT

    def _choose_interrogative(self, label: str, is_inverse: bool) -> str:
        specific = [word for pattern, word in _INTERROGATIVES.items() if re.search(pattern, label)]
        if specific and not is_inverse and self.random.random() < 0.6:
            return specific[0]
        if self.is_chinese:
            return self.random.choice(["什么", "什么", "哪些", "哪个" + self.random.choice(_ZH_NOUNS)])
        noun = self.random.choice(_NOUNS)
        return self.random.choice(["what", "what", "which", f"which {noun}", f"what {noun}"])

    def _fill(self, templates: str, subject: str, label: str, interrogative: str) -> str:
        noun = self.random.choice(_ZH_NOUNS if self.is_chinese else _NOUNS)
        return self.random.choice(templates.split("|")).format(
            x=subject, r=self._vary_label(label), n=noun, w=interrogative
        )

    def _vary_label(self, label: str) -> str:
        """Returns the label, or a part of it, perhaps in another inflection."""
        random, form = self.random, classify_label(label)
        if self.is_chinese:
            start = random.randrange(max(1, len(label) - 1))
            return label if random.random() < 0.6 else label[start : start + 2]
        words = label.split()
        preposition = [words.pop()][: form == LabelForm.PREDICATE] if form != LabelForm.NOUN and words[1:] else []
        while words[1:] and words[0] in _FUNCTION_WORDS:
            del words[0]
        content_words = [word for word in words if word not in _FUNCTION_WORDS]
        if content_words and random.random() < 0.4:
            words = [random.choice(content_words)]
        if words and random.random() < 0.5:
            words[-1] = random.choice(_find_inflections(words[-1]))
        return " ".join(words + preposition)
