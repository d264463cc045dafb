"""Makes the runs of plan.py that are still missing, then the tables and pictures. See ./run_all.sh."""

import argparse
import fnmatch
import functools
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import court
import plan
import tables
from results import Results, rounded

import skim
from skim_extras.helpers import this_machine, write_json
from skim_extras.terminal import as_a_command

ROOT = Path(__file__).resolve().parent.parent
PUBLISHED = ROOT / "experiments" / "results"
STAGE_2 = ("reward", "alpha", "gamma", "baseline", "entropy", "epochs")  # the settings that a reader doesn't feel


class Extra(NamedTuple):
    command: list[Any]  # a script and its arguments, less the last: the file to write, or a folder for its result.json
    agents: Iterable[str] = ()  # the runs, or other measurements, whose saved readers it needs


def tokens_read(experiment: skim.Experiment) -> float:
    test = experiment.data["test"]
    paths = [outcome.path for outcome in skim.evaluate(experiment.agent, test)]
    texts = [example.tokens.split(experiment.config.chunk_size) for example in test]
    return fmean(sum(len(text[chunk]) for chunk in path) for text, path in zip(texts, paths))


@functools.lru_cache(maxsize=1)
def with_reader(settings: tuple[tuple[str, Any], ...]) -> skim.Experiment:
    """An experiment up to the end of stage 1. The last one is kept, since the next run may differ only in stage 2."""
    with TemporaryDirectory() as unused:  # only its branches are saved
        experiment = skim.Experiment(skim.Config(**dict(settings), out=unused))
    experiment.prepare()
    experiment.train_reader()
    return experiment


def make_run(name: str, settings: dict[str, Any], work: Path) -> None:
    shutil.rmtree(work / name, ignore_errors=True)  # whatever a killed attempt left
    for measurement, extra in extras(work).items():
        if name in extra.agents:  # what was measured on the earlier agent says nothing of this one
            (work / "results" / f"{measurement}.json").unlink(missing_ok=True)
    later = {"seed": 0} | {key: value for key, value in settings.items() if key in (*STAGE_2, "seed")}
    shared = {key: value for key, value in settings.items() if key not in later}
    shared["seed"] = 0 if settings.get("finetune") else later["seed"]  # fine-tuning is slow, so its seeds share one
    if settings.get("dataset") == court.SETTINGS["dataset"]:
        court.make_tables()
    experiment = with_reader(tuple(sorted(shared.items()))).branch(**later, out=str(work / name))
    experiment.train_agent()
    experiment.test()
    experiment.save()
    experiment.result["tokens"] = tokens_read(experiment)
    keep(name, experiment.result, work)


def keep(name: str, result: dict[str, Any], work: Path) -> None:
    result["config"] |= {"out": None, "data_dir": None}
    del result["seconds"]  # shared readers and caches make them meaningless; benchmark.py measures time
    result["machine"] = this_machine()
    for record, runs in plan.DRAWN.items():
        if name not in runs:
            del result[record]
    write_json(work / "results" / f"{name}.json", rounded(result))
    print(f"{name}: {result['agent']['accuracy']:.1%} at {result['agent']['chunks']:.2f} chunks", file=sys.stderr)


def is_finished(name: str, folder: Path, settings: dict[str, Any]) -> bool:
    """Whether `folder` has this result and, if it is a run, with these settings."""
    path = folder / f"{name}.json"
    if not path.exists():
        return False
    return not settings or settings.items() <= json.loads(path.read_bytes())["config"].items()


def copy_result(name: str, work: Path, published: Path) -> None:
    write_json(published / f"{name}.json", json.loads((work / "results" / f"{name}.json").read_bytes()))


def make_missing(wanted: plan.Plan, make: Callable[[str], None], work: Path, published: Path | None) -> list[str]:
    """Gives the names that failed. With `published`, skips the results that are there, and adds each new one."""
    measurements = extras(work)
    failed = []
    for name, settings in wanted.items():
        if published and is_finished(name, published, settings):
            continue
        try:
            if not is_finished(name, work / "results", settings):
                make(name)
            if published:
                # Agents that were trained again for a measurement may differ from the published ones, so they go too.
                agents = measurements[name].agents if name in measurements else ()
                for result in (*agents, name):
                    copy_result(result, work, published)
        except Exception as error:  # whatever it was, the others are still worth making
            print(f"{name} failed: {error}", file=sys.stderr)
            failed.append(name)
    return failed


def make_runs(runs: plan.Plan, work: Path, published: Path | None = None) -> list[str]:
    return make_missing(runs, lambda name: make_run(name, runs[name], work), work, published)


def extras(work: Path) -> dict[str, Extra]:
    """The measurements that are not runs of skim.py. Each is a script that writes one JSON file."""
    systems = {
        f"{name}-s{seed}": Extra([f"exercises/{script}", "--dataset", dataset, "--seed", str(seed), "--out"])
        for name, (script, dataset) in plan.SYSTEMS.items()
        for seed in plan.SYSTEM_SEEDS
    }
    return systems | {
        "tfidf": Extra(["experiments/tfidf.py"]),
        "own_files": Extra(["experiments/own_files.py"]),
        **{f"devices-{task}": Extra(["experiments/devices.py", task]) for task in plan.DEVICE_TASKS},
        "traces": Extra(["experiments/traces.py", work / "court-s0"], ["court-s0"]),
        "toy_paths": Extra(["experiments/toy_paths.py", work / "toy-s0"], ["toy-s0"]),
        plan.GLANCE: Extra(["exercises/glance.py", "--out"]),
        "benchmark": Extra(["experiments/benchmark.py", work, "--out"], [plan.SPEED, plan.GLANCE]),
        "coursework": Extra(["exercises/course.py", "curves"]),
        "coursework_hard": Extra(["exercises/course.py", "curves", "--hard"]),
    }


def make_extra(name: str, extra: Extra, work: Path) -> None:
    others = extras(work)
    for needed in extra.agents:
        is_here = (work / needed / "model.pt").exists() or needed in others and (work / needed).exists()
        if is_here and (work / "results" / f"{needed}.json").exists():
            continue  # else its result came from another machine
        if needed in others:
            make_extra(needed, others[needed], work)
        else:
            make_run(needed, plan.full()[needed], work)
    script, *arguments = extra.command
    draft = work / f"{name}.draft"
    shutil.rmtree(draft, ignore_errors=True)  # a folder that a killed attempt left. A file may be carried on.
    work.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, ROOT / script, *arguments, draft], check=True)
    written = draft
    if draft.is_dir():
        shutil.rmtree(work / name, ignore_errors=True)
        written = draft.rename(work / name) / "result.json"
    write_json(work / "results" / f"{name}.json", json.loads(written.read_bytes()))
    draft.unlink(missing_ok=True)  # or deleting the result wouldn't measure it again


def make_extras(work: Path, patterns: Iterable[str] = ("*",), published: Path | None = None) -> list[str]:
    chosen = matching(extras(work), patterns)
    without_settings: plan.Plan = {name: {} for name in chosen}
    return make_missing(without_settings, lambda name: make_extra(name, chosen[name], work), work, published)


def matching(named: dict[str, Any], patterns: Iterable[str]) -> dict[str, Any]:
    """Those that fit a pattern, or begin with it and a hyphen: "toy" stands for all of its seeds."""
    patterns = [pattern + rest for pattern in patterns for rest in ("", "-*")]
    return {name: named[name] for pattern in patterns for name in fnmatch.filter(named, pattern)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["quick", "full"])
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="just these, such as 'imdb-cnn-*' or tfidf")
    parser.add_argument("--work", type=Path, help="where runs are kept (default: runs/quick or runs/full)")
    parser.add_argument("--publish", action="store_true", help="carry on from experiments/results/, and rewrite docs")
    args = parser.parse_args()
    full, patterns = args.size == "full", args.only or ["*"]
    if args.publish and not full:
        parser.error("--publish goes with full")
    work = args.work or ROOT / "runs" / args.size
    published = PUBLISHED if args.publish else None
    runs = matching(plan.full() if full else plan.quick(), patterns)
    if not runs and not (full and matching(extras(work), patterns)):
        parser.error("no run has such a name: see experiments/plan.py")
    failed = make_runs(runs, work, published)
    if full:
        failed += make_extras(work, patterns, published)
    if runs and (args.only or not full):
        print(tables.summary(Results(published or work / "results"), runs))
    if published or full and not args.only and not failed:
        import publish  # needs matplotlib, which quick doesn't install

        publish.write(published or work / "results", ROOT if published else work)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}. Run the command again to retry them.")


if __name__ == "__main__":
    with as_a_command():
        main()
