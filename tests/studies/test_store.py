"""Saving and resuming, with tasks whose rows are known."""

import errno
import json
import os
import shutil
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import rocopt
from rocopt.compute import devices as batches
from rocopt.runs import collect as collecting
from rocopt.runs.collect import Task, collect, saved_width
from rocopt.runs.matching import digest
from rocopt.studies import loading
from tests.studies.long_runs import python, snapshot

MANIFEST = {"kind": "table", "scale": 2.0, "grid": {"step": 1}}


def table(indices):
    return {"index": indices, "wave": np.sin(np.outer(indices, [1, 2, 3])), "odd": indices % 2 == 1}


def run(out, count=10, width=2, manifest=MANIFEST, **options):
    """The rows, and the first index of every chunk that had to be computed."""
    computed = []

    def work(indices):
        assert len(indices) == width
        computed.append(indices[0])
        return table(indices)

    rows = collect({"a": Task(work, count, width)}, out=out, manifest=manifest, **options)["a"]
    assert rows.keys() == {"index", "wave", "odd"}
    for name, expected in table(np.arange(count)).items():
        np.testing.assert_array_equal(rows[name], expected, strict=True)
    return sorted(computed)


class Stop(Exception):
    pass


def stop_at(rows):
    def progress(done, total):
        if done >= rows:
            raise Stop

    return progress


def chunk(folder, first):
    return folder / "chunks" / "a" / f"{first:010d}.npz"


def test_a_stopped_run_resumes_and_extends_with_each_row_once(tmp_path):
    with pytest.raises(Stop):
        run(tmp_path, progress=stop_at(6))
    saved = loading.read(tmp_path).indices["a"]
    assert len(saved) == 6
    assert run(tmp_path) == sorted(set(range(0, 10, 2)) - set(saved))
    assert run(tmp_path, 15) == [10, 12, 14]
    assert loading.read(tmp_path).rows["a"]["index"].tolist() == list(range(15))


def test_any_sequence_of_sizes_and_stops_gives_the_same_rows(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(20):
        folder, width, most = tmp_path / str(trial), int(rng.integers(1, 9)), 0
        for count in rng.integers(1, 40, 4).tolist():
            with pytest.raises(Stop):
                run(folder, count, width, progress=stop_at(rng.integers(count + 1)))
            counts = []
            run(folder, count, width, progress=lambda *pair, seen=counts: seen.append(pair))
            assert counts == sorted(set(counts))
            assert counts[-1] == (count, count)
            most = max(most, count)
            saved = loading.read(folder)
            assert saved.rows["a"]["index"].tolist() == list(range(most))
            assert saved.planned == {"a": most}


def test_a_finished_run_or_a_smaller_one_changes_no_file(tmp_path):
    run(tmp_path, 11, 4)
    before = {path: v for path, v in snapshot(tmp_path).items() if path.name != ".lock"}
    assert run(tmp_path, 11, 4) == run(tmp_path, 5, 4) == []
    assert before.items() <= snapshot(tmp_path).items()


def test_extending_a_short_chunk_keeps_its_saved_rows(tmp_path):
    for count in 3, 6:
        task = Task(lambda indices, count=count: {"run": np.full(4, count)}, count, 4)
        rows = collect({"a": task}, out=tmp_path, manifest=MANIFEST)
    assert rows["a"]["run"].tolist() == [3, 3, 3, 6, 6, 6]
    assert loading.read(tmp_path).rows["a"]["run"].tolist() == [3, 3, 3, 6, 6, 6]


def test_a_chunk_in_a_wider_type_is_not_rounded(tmp_path):
    def work(indices):
        return {"x": np.full(1, 0.1, np.float64 if indices[0] == 7 else np.float32)}

    rows = collect({"a": Task(work, 9, 1)}, out=tmp_path, manifest=MANIFEST)["a"]
    assert rows["x"][7].item() == loading.read(tmp_path).rows["a"]["x"][7].item() == 0.1


def test_a_slow_chunk_does_not_hold_up_the_saving_of_others(tmp_path, monkeypatch):
    devices, saved = batches.workers()[:1] * 2, threading.Event()
    monkeypatch.setattr(batches, "workers", lambda: devices)

    def work(indices):
        assert indices[0] or saved.wait(20)
        return table(indices)

    def progress(done, total):
        if chunk(tmp_path, 9).exists():
            saved.set()

    collect({"a": Task(work, 10, 1)}, out=tmp_path, manifest=MANIFEST, progress=progress)


def test_a_kill_while_saving_the_third_chunk_keeps_two(tmp_path):
    child = python(
        """
import os, signal, sys
from tests.studies.test_store import run
replace, saved = os.replace, []
def dying(draft, path):
    saved.append(path)
    if len(saved) == 4:  # the manifest comes first
        os.truncate(draft, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    replace(draft, path)
os.replace = dying
run(sys.argv[1])
""",
        tmp_path,
    )
    child.communicate(timeout=120)
    assert child.returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*.draft"))) == 1
    assert len(loading.read(tmp_path).indices["a"]) == 4
    assert len(run(tmp_path)) == 3
    assert not list(tmp_path.glob("*.draft"))


def test_no_damaged_byte_goes_unnoticed(tmp_path):
    run(tmp_path, 2)
    content, expected = chunk(tmp_path, 0).read_bytes(), table(np.arange(2))
    for place in range(len(content)):
        flipped = bytes([content[place] ^ 1 << place % 8])
        for damaged in content[:place], content[:place] + flipped + content[place + 1 :]:
            chunk(tmp_path, 0).write_bytes(damaged)
            rows = loading.read(tmp_path).rows["a"]
            # Some bytes of a zip file, such as its date, carry nothing.
            assert not rows or all(np.array_equal(rows[k], expected[k]) for k in expected)


def test_damaged_misplaced_and_foreign_chunks_are_computed_again(tmp_path):
    folder, other = tmp_path / "mine", tmp_path / "other"
    run(folder), run(other)
    chunk(folder, 2).write_bytes(b"")
    shutil.copy(chunk(folder, 0), chunk(folder, 4))
    shutil.copy(chunk(other, 8), chunk(folder, 8))
    shutil.copy(chunk(folder, 0), chunk(folder, 0).with_name("0000000000 copy.npz"))
    assert loading.read(folder).indices["a"].tolist() == [0, 1, 6, 7]
    with pytest.warns(rocopt.IncompleteRun, match="Damaged chunks .*: 3"):
        assert run(folder) == [2, 4, 8]
    assert run(folder) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"manifest": MANIFEST | {"scale": 3.0}}, r"scale \(2.0, now 3.0\)"),
        ({"manifest": MANIFEST | {"extra": [1]}}, r"extra \(null, now \[1\]\)"),
        ({"manifest": MANIFEST | {"grid": {"step": 2}}}, r"grid: step \(1, now 2\)"),
        ({"manifest": {"kind": "sweep"}}, "kind 'table', not 'sweep'"),
        ({"width": 4}, r"width of a \(2, now 4\)"),
    ],
)
def test_other_settings_are_refused_with_the_files_untouched(tmp_path, change, message):
    run(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=message):
        run(tmp_path, 20, **change)
    assert snapshot(tmp_path) == before
    assert saved_width(tmp_path) == 2


def test_another_release_reads_a_run_but_does_not_resume_it(tmp_path, monkeypatch):
    run(tmp_path)
    monkeypatch.setattr(collecting, "version", lambda package: "99.0")
    with pytest.raises(ValueError, match=r"saved by rocopt .*, and this is 99.0"):
        run(tmp_path, 20)
    assert len(loading.read(tmp_path).indices["a"]) == 10


def test_a_second_run_is_refused_while_a_reader_is_not(tmp_path):
    seen = []

    def meanwhile(done, total):
        with pytest.raises(ValueError, match="Another run is writing"):
            run(tmp_path)
        seen.append(len(loading.read(tmp_path).indices["a"]))

    run(tmp_path, progress=meanwhile)
    assert seen == [0, 2, 4, 6, 8, 10]


def test_ctrl_c_does_not_wait_for_a_chunk_and_says_how_to_resume(tmp_path, request):
    # A test run that a shell started in the background inherits SIGINT as ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, finished = threading.Event(), threading.Event()

    def work(indices):
        if indices[0] == 8:
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait(20)
            finished.set()
        return table(indices)

    with pytest.raises(KeyboardInterrupt, match="To resume, run the same again") as stopped:
        collect({"a": Task(work, 10, 2)}, out=tmp_path, manifest=MANIFEST)
    assert not finished.is_set()
    released.set()
    assert str(tmp_path) in str(stopped.value)
    assert 8 in run(tmp_path)


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, monkeypatch):
    run(tmp_path, 4)

    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(done, total):
        monkeypatch.setattr(os, "replace", full)

    with pytest.raises(OSError, match=r"No space left on device.*run again to resume"):
        run(tmp_path, progress=fill_the_disk)
    monkeypatch.undo()
    assert not list(tmp_path.glob("*.draft"))
    assert run(tmp_path) == [4, 6, 8]


def test_results_too_large_for_the_disk_are_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10**6))
    with pytest.raises(ValueError, match=r"needs 2\.0 MB.* has 1\.0 MB free"):
        collect({"a": Task(table, 2000, 10, 1000)}, out=tmp_path, manifest=MANIFEST)
    assert saved_width(tmp_path) is None


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("{}")
    run(tmp_path)
    assert (tmp_path / "results.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: '{"name": "a web app"}', "not rocopt's"),
        (lambda text: "[]", "not rocopt's"),
        (lambda text: text.replace('"a"', '"../a"'), "damaged"),
        (lambda text: text.replace('"width": 2', '"width": 0'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade rocopt"),
        (None, "chunks but no manifest"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_stops_everything(tmp_path, edit, message):
    run(tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(edit(path.read_text())) if edit else path.unlink()
    before = snapshot(tmp_path)
    for action in run, rocopt.load:
        with pytest.raises(ValueError, match=message):
            action(tmp_path)
    assert snapshot(tmp_path) == before


def test_a_manifest_saved_again_by_an_editor_reads_the_same(tmp_path):
    run(tmp_path)
    path = tmp_path / "manifest.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run(tmp_path) == []


def test_bad_arguments_are_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="is a file"):
        run(tmp_path / "file")
    with pytest.raises(OSError, match="Cannot save in"):
        run(tmp_path / "file" / "below")
    for out in "", True:
        with pytest.raises(TypeError, match="out must be the path"):
            run(out)
    with pytest.raises(TypeError, match="progress must be a function"):
        run(None, progress=True)
    with pytest.raises(ValueError, match="Nothing is saved"):
        rocopt.load(tmp_path / "absent")


def test_load_refuses_a_run_of_another_kind(tmp_path):
    run(tmp_path)
    with pytest.raises(ValueError, match="kind 'table'"):
        rocopt.load(tmp_path)


def test_a_digest_follows_values_and_shapes_but_not_layout():
    array = np.arange(6.0).reshape(2, 3)
    assert digest(array) == digest(np.asfortranarray(array))
    others = array, array.reshape(3, 2), np.nextafter(array, 9), array.astype("f4"), 0.0
    assert len(set(map(digest, others))) == 5
