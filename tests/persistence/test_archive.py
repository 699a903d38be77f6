import io
import json
import os
import sys
import zipfile

import numpy as np
import pytest

from catebench import CATE, CatebenchError, load

X = np.random.default_rng(0).normal(size=(60, 2))
W = np.arange(60) % 2
Y = X[:, 0] * W + X[:, 1]


@pytest.fixture
def path(tmp_path):
    CATE("t_lm", bootstrap=2).fit(Y, W, X).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite_archive(path, modify_document=lambda document: None, **entries):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(contents["model.json"])
    modify_document(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (contents | {"model.json": json.dumps(document)} | entries).items():
            archive.writestr(name, content)


def get_learner_node(document):
    return document["model"]["children"]["method"]["params"]["learner"]


def test_newer_format_raises(path):
    rewrite_archive(path, lambda document: document.update(format=3, model=None))
    with pytest.raises(CatebenchError, match=r"format 3, newer .* upgrade"):
        load(path)


def test_newer_type_version_raises(path):
    rewrite_archive(path, lambda document: get_learner_node(document).update(version=99))
    with pytest.raises(CatebenchError, match=r"version 99 of 'learner/t_lm'.* upgrade"):
        load(path)


@pytest.mark.parametrize("params", [{}, {"seed": 0, "extra": 1}])
def test_wrong_keys_raise(path, params):
    rewrite_archive(path, lambda document: get_learner_node(document).update(params=params))
    with pytest.raises(CatebenchError, match="missing or unexpected keys"):
        load(path)


def test_damaged_file_never_changes_effects(path):
    original = path.read_bytes()
    expected = load(path).effect_table(X)
    error_count = 0
    offsets = range(0, len(original), len(original) // 400)
    flipped = [original[:i] + bytes([original[i] ^ 16]) + original[i + 1 :] for i in offsets]
    for content in [b"", b"a,b\n", original[: len(original) // 2], *flipped]:
        path.write_bytes(content)
        try:
            assert load(path).effect_table(X).equals(expected)
        except CatebenchError as error:
            assert "damaged" in str(error)
            error_count += 1
    assert error_count > len(flipped) / 2


def test_pickled_array_raises(path):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object))
    rewrite_archive(path, **{"0.npy": buffer.getvalue()})
    with pytest.raises(CatebenchError, match="allow_pickle"):
        load(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"type": "untrusted.Learner"},
        {"type": "learner/../../untrusted"},
        {"type": "hook/save_mlflow"},
        {"params": {"_target_": "untrusted.Learner"}},
        {"type": "learner/econml", "params": {"estimator": {"_target_": "untrusted.Learner"}}},
    ],
)
def test_file_cannot_choose_imports(path, tmp_path, monkeypatch, changes):
    (tmp_path / "untrusted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    rewrite_archive(path, lambda document: get_learner_node(document).update(changes))
    with pytest.raises(CatebenchError, match=r"not part of catebench|name code|unknown"):
        load(path)
    assert "untrusted" not in sys.modules


def test_file_stores_settings_without_module_paths(tmp_path):
    CATE("t_rf", trees=3, bootstrap=0).fit(Y, W, X).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        document = archive.read("model.json").decode()
    assert "catebench" not in document
    assert set(get_learner_node(json.loads(document))["params"]) >= {"trees", "min_leaf", "columns"}
    assert load(tmp_path / "model").config_["learner"]["trees"] == 3


def test_load_reads_no_yaml(path, monkeypatch):
    monkeypatch.setattr("catebench.config.options._read_option", None)
    assert load(path).effect(X).shape == (60,)


def test_failed_save_keeps_previous_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    previous = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(CatebenchError, match="No space left"):
        CATE("constant").fit(Y, W, X).save(path)
    assert path.read_bytes() == previous
    assert list(path.parent.iterdir()) == [path]
