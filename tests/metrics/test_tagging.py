import numpy as np
import pytest
from seqeval import scheme as oracle_schemes
from seqeval.metrics import accuracy_score, classification_report

from pydl.metrics import convert_tags, entity_f1, entity_scores, entity_spans, token_accuracy
from pydl.metrics.schemes import find_scheme


def noisy_pair(prefixes):
    """Any tag may follow any other, so many entities are ill formed."""
    rng = np.random.default_rng(0)
    tags = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("X", "Y-Z"))]
    truth = [rng.choice(tags, rng.integers(1, 9)).tolist() for _ in range(300)]
    return truth, [[tag if rng.random() < 0.8 else str(rng.choice(tags)) for tag in row] for row in truth]


@pytest.mark.parametrize(
    ("prefixes", "strict", "oracle"),
    [
        ("BI", None, None),
        ("BIES", None, None),
        ("BI", "IOB2", "IOB2"),
        ("BIES", "BIOES", "IOBES"),
        ("BILU", "BILOU", "BILOU"),
    ],
)
def test_scores_equal_seqeval(prefixes, strict, oracle):
    truth, predicted = noisy_pair(prefixes)
    mode = {"mode": "strict", "scheme": getattr(oracle_schemes, oracle)} if strict else {}
    report = classification_report(truth, predicted, output_dict=True, **mode)
    scores = entity_scores(truth, predicted, strict)
    assert list(scores["by_type"]) == ["X", "Y-Z"]
    for name, rates in {**scores["by_type"], "micro avg": scores}.items():
        assert [rates[key] for key in ("precision", "recall", "f1", "entities")] == pytest.approx(
            list(report[name].values())
        )
    assert token_accuracy(truth, predicted) == pytest.approx(accuracy_score(truth, predicted))


def test_the_mode_decides_an_ill_formed_entity_and_is_reported():
    truth, predicted = [["B-X", "I-X"]], [["I-X", "I-X"]]
    lenient, strict = entity_scores(truth, predicted), entity_scores(truth, predicted, "IOB2")
    assert (lenient["f1"], lenient["mode"], strict["f1"], strict["mode"]) == (1, "conlleval", 0, "strict IOB2")


def test_plain_tags_have_an_accuracy_and_no_entities():
    assert token_accuracy([["NOUN", "VERB"], np.array([1, 2])], ["NOUN NOUN", (1, 2)]) == 0.75
    with pytest.raises(ValueError, match=r"row 0, 'NOUN' is no entity tag.*token_accuracy"):
        entity_f1([["NOUN", "VERB"]], [["NOUN", "VERB"]])


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        ([["O"]], [["O"], ["O"]], "2 predicted sentences against 1"),
        ([["O"], ["O", "O"]], [["O"], ["O"]], "row 1 has 2 true tags and 1"),
        ([["O"], None], [["O"], ["O"]], "row 1 are missing"),
        ([["O", None]], [["O", "O"]], "row 0 must hold"),
        ([[]], [[]], "no tags"),
    ],
)
def test_misaligned_tags_are_refused(truth, predicted, message):
    with pytest.raises(ValueError, match=message):
        entity_scores(truth, predicted)


SPELLINGS = {
    "IOB1": "I-A B-A I-A I-A I-B O I-A",
    "IOB2": "B-A B-A I-A I-A B-B O B-A",
    "BIOES": "S-A B-A I-A E-A S-B O S-A",
    "BILOU": "U-A B-A I-A L-A U-B O U-A",
}


@pytest.mark.parametrize("scheme", SPELLINGS)
def test_schemes_are_recognised_and_converted(scheme):
    tags = SPELLINGS[scheme].split()
    assert find_scheme([tags]) == scheme
    assert entity_spans(tags) == [("A", 0, 1), ("A", 1, 4), ("B", 4, 5), ("A", 6, 7)]
    assert {other: " ".join(convert_tags(tags, other)) for other in SPELLINGS} == SPELLINGS


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("I-A O", "IO"),
        ("B I O", "IOB2"),
        ("B-A O B-A O I-A", "IOB2"),
        ("S V O", "plain"),
        ("B M E S", "plain"),
        ("IN-TL S-NOM", "plain"),
    ],
)
def test_unusual_tag_sets(tags, scheme):
    assert find_scheme([tags.split()]) == scheme


def test_the_tags_of_one_sentence_are_not_scored_as_many_sentences():
    with pytest.raises(TypeError, match="a list of tags for each sentence"):
        entity_f1(["B-X", "I-X"], ["B-X", "O"])


@pytest.mark.parametrize("tags", [["b-per", "i-per", "o"], ["B_PER", "I_PER", "O"]])
def test_misspelt_entity_tags_are_not_taken_for_plain_ones(tags):
    with pytest.raises(ValueError, match="look like those of entities"):
        find_scheme([tags])
