import threading

import pytest

import pydl


def records():
    return (pydl.ones(1, requires_grad=True) * 2).requires_grad


@pytest.mark.parametrize("off", [pydl.no_grad, pydl.inference_mode, lambda: pydl.set_grad_enabled(False)])
def test_contexts_and_decorators(off):
    decorated = off()(records)
    assert records()
    assert not decorated()
    with pytest.raises(KeyError), off():
        assert not decorated()
        assert not records()
        with pydl.enable_grad():
            assert records()
        assert not records()
        raise KeyError
    assert records()


@pytest.mark.parametrize("mode", [pydl.no_grad, pydl.inference_mode])
def test_decorator_without_parentheses(mode):
    assert not mode(records)()
    assert mode(records).__name__ == "records"


def test_one_object_can_be_entered_twice():
    off = pydl.no_grad()
    with off, off:
        assert not records()
    assert records()


def test_set_grad_enabled_as_a_plain_call():
    pydl.set_grad_enabled(False)
    was = records()
    pydl.set_grad_enabled(True)
    assert not was


def test_a_generator_has_the_mode_only_while_it_runs():
    closed = []

    @pydl.no_grad()
    def generate():
        try:
            sent = yield records()
            yield sent, records()
        except KeyError:
            yield "caught", records()
        finally:
            closed.append(records())

    generator = generate()
    assert next(generator) is False
    assert records()
    assert generator.send(1) == (1, False)
    assert generator.throw(KeyError) == ("caught", False)
    generator.close()
    assert closed == [False]
    assert len(list(generate())) == 2


def test_the_mode_belongs_to_one_thread():
    seen = []
    with pydl.no_grad():
        thread = threading.Thread(target=lambda: seen.extend([records(), pydl.no_grad()(records)(), records()]))
        thread.start()
        thread.join()
        assert not records()
    assert seen == [True, False, True]
