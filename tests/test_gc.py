import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from farm import BARE, Farm, modelfarm
from modelfarm.core.units import MIB
from modelfarm.store.gc import own_bytes, sweep
from modelfarm.store.runs import starting_run
from modelfarm.store.store import Store

DAY = 86400


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def aged(path, days):
    os.utime(path, (then := time.time() - days * DAY, then))
    return path


def unused_for(store, days):
    """A file of 1 MiB, from a build that has ended."""
    file = Store(store.root).keep(os.urandom(MIB))
    aged(store.use.mark(file.sha256), days)
    aged(store.path(file), 1000)
    return file


def present(store, *files):
    return [store.path(file).exists() for file in files]


def gc(store, *options):
    return modelfarm("gc", "--store", store.root, "--json", *options).ok()


def test_with_no_option_only_leftovers_go_and_it_says_what_more_could(store):
    old = unused_for(store, 900)
    (dead := store.root / "runs/dead/step").mkdir(parents=True)
    abandoned, fresh = (store.path(old).with_name(f".modelfarm-{digit * 12}.tmp") for digit in "01")
    for path in (dead / "output", abandoned, fresh):
        path.write_bytes(bytes(MIB))
    aged(abandoned, 1)
    assert gc(store, "--dry-run").json["freed"] == 2 * MIB
    assert dead.exists()
    ran = gc(store)
    assert (ran.json["freed"], ran.json["could_free"]) == (2 * MIB, MIB)
    assert "1 MiB more could be freed" in ran.err
    assert [path.exists() for path in (dead, abandoned, fresh, store.path(old))] == [False, False, True, True]


def test_age_and_size_go_by_last_use(store):
    reused, old, middling, recent = files = [unused_for(store, days) for days in (90, 40, 20, 1)]
    assert Store(store.root).has(reused)
    assert gc(store, "--older-than", "30d").json["freed"] == MIB
    assert present(store, *files) == [True, False, True, True]
    gc(store, "--max-size", "2M")
    assert present(store, reused, old, middling, recent) == [True, False, False, True]


def test_a_file_that_an_export_shares_frees_nothing_and_the_export_stays(store, tmp_path):
    file = unused_for(store, 9)
    (export := tmp_path / "export").hardlink_to(store.path(file))
    assert not sweep(store, max_size=0).removed
    found = sweep(store, older_than=DAY)
    assert (own_bytes(found.removed), found.removed[0].shared) == (0, MIB)
    assert export.stat().st_size == MIB


def test_files_of_the_users_stay(store, tmp_path):
    unused_for(store, 9)
    (outside := tmp_path / "outside").mkdir()
    (store.root / "files/linked").symlink_to(outside)
    mine = [outside / ("a" * 64), store.root / "notes.txt", next(store.root.glob("files/??")) / "mine.gguf"]
    for path in mine:
        path.write_text("mine")
    assert len(sweep(store, older_than=0).removed) == 1
    assert all(path.exists() for path in mine)


def test_what_a_live_build_has_looked_at_or_is_downloading_stays(store):
    wanted, other = unused_for(store, 9), unused_for(store, 9)
    (partial := store.root / "downloads" / ("a" * 64)).parent.mkdir()
    partial.write_bytes(b"half")
    builder = Store(store.root)
    with starting_run(builder) as run, builder.exclusively(partial.name):
        assert builder.has(wanted)
        assert own_bytes(sweep(store, older_than=0).in_use) == MIB + 4
        assert (*present(store, wanted, other), partial.exists(), run.is_alive()) == (True, False, True, True)
    del builder
    sweep(store, older_than=0)
    assert (*present(store, wanted), partial.exists()) == (False, False)


def test_a_build_survives_gc_of_everything_all_the_while(any_farm, tiny, tmp_path):
    own = Farm(any_farm.runtime, tmp_path)
    store = Store(own.store)
    with ThreadPoolExecutor() as pool:
        build = pool.submit(own, "convert", tiny, "--to", "gguf:Q8_0", *BARE)
        while not build.done():
            sweep(store, older_than=0)
            time.sleep(0.05)
    (exported,) = build.result().ok().json["cells"][0]["files"]
    sweep(store, older_than=0)
    assert not list(own.store.glob("files/*/*"))
    assert os.path.getsize(exported) > MIB
