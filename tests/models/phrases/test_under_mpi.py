from pydl.models import PhraseTranslator
from tests.aligned import pairs
from tests.mpi import in_all_ranks, run_checks


def ranks_hold_out_the_same_pairs_without_a_seed(rank, folder):
    model = PhraseTranslator(seed=None, tuning_rounds=1, beam=5).fit(*pairs(40)[:2], valid=0.5)
    first, second = in_all_ranks((sorted(pair[:2] for pair in model.phrases()), model.weights))
    assert first == second


def test_two_ranks_build_one_model(tmp_path):
    run_checks(globals(), 2, tmp_path)("ranks_hold_out_the_same_pairs_without_a_seed")
