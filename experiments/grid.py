"""Makes the runs of plan.py that are still missing, then the tables and pictures. See ./run_all.sh."""

import argparse
import fnmatch
import hashlib
import io
import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import outdated
import plan
import tables
import torch
from results import Results, this_machine

import skim

ROOT = Path(__file__).resolve().parent.parent
PUBLISHED = ROOT / "experiments" / "results"
NOT_THE_READERS = ("reward", "alpha", "gamma", "baseline", "entropy", "cold_start", "epochs", "out", "data_dir")


class Extra(NamedTuple):
    command: list[Any]  # a script and its arguments, less the last: the file to write, or a folder for its result.json
    agents: Iterable[str] = ()  # the runs whose saved agents it needs


def mark_finished(path: Path, content: bytes) -> None:
    """A file's presence marks its step as finished, so a kill must not leave half of one."""
    skim.write_whole(path, content, "the steps before it are kept")


def checkpoint(path: Path, value: Any) -> None:
    content = io.BytesIO()
    torch.save(value, content)
    mark_finished(path, content.getvalue())


def file_for(config: skim.Config, folder: Path) -> Path:
    """The same file for all the runs that differ only in stage 2."""
    settings = {name: value for name, value in asdict(config).items() if name not in NOT_THE_READERS}
    return folder / f"{hashlib.sha256(repr(settings).encode()).hexdigest()[:16]}.pt"


def share_encoder(experiment: skim.Experiment, folder: Path) -> None:
    """Fine-tuning takes an hour or more, so it is done once, at seed 0, for every seed of the reader and policies."""
    config = replace(experiment.config, seed=0)
    path = file_for(config, folder)
    extractor = experiment.untrained.extractor
    if path.exists():
        extractor.freeze()
        extractor.fingerprint, weights = torch.load(path, weights_only=True)
        extractor.load_state_dict(weights)
    else:
        skim.finetune(skim.build_agent([], experiment.untrained.labels, config, extractor), experiment.data)
        checkpoint(path, (extractor.fingerprint, extractor.state_dict()))


def share_reader(experiment: skim.Experiment, folder: Path) -> None:
    """Runs that differ only in stage 2 would train the same reader, so it is trained once."""
    path = file_for(experiment.config, folder)
    if path.exists():
        experiment.result["history"], weights = torch.load(path, weights_only=True)
        experiment.reader = skim.twin(experiment.untrained)
        experiment.reader.load_state_dict(weights, strict=False)
    else:
        experiment.train_reader()
        weights = skim.trained_weights(experiment.reader)
        # The untrained stop policy depends on the reward, so each run keeps its own.
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("stop_policy")}
        checkpoint(path, (experiment.result["history"], weights))


def looks(paths: list[list[int]], counts: list[int]) -> list[list[float]]:
    """For each of the first 8 steps, the share of texts of 10 chunks or more being read in each tenth."""
    long = [(path, count) for path, count in zip(paths, counts) if count >= 10]
    seen = Counter((t, int(10 * (chunk + 0.5) / count)) for path, count in long for t, chunk in enumerate(path))
    return [[seen[t, tenth] / max(1, len(long)) for tenth in range(10)] for t in range(8)]


@torch.no_grad()
def study_free_moves(experiment: skim.Experiment) -> None:
    """Adds to the result the rule "backwards until sure", and where the agent looks."""
    agent, reader, result = experiment.agent, experiment.reader, experiment.result
    test = experiment.data["test"]
    wholes = [skim.whole_path(example.tokens, agent.config) for example in test]
    backwards = skim.evaluate(reader, test, [whole[::-1] for whole in wholes])
    result["baselines"]["backwards"] = skim.until_sure(backwards, test, result["agent"]["chunks"])
    counts = [len(whole) for whole in wholes[:1000]]
    torch.manual_seed(agent.config.seed)
    untrained = skim.rollout(reader, [example.tokens for example in test[:1000]]).path.tolist()
    result["looks"] = {
        "before": looks([[chunk for chunk in path if chunk != skim.STOP] for path in untrained], counts),
        "after": looks([outcome.path for outcome in skim.evaluate(agent, test[:1000])], counts),
    }


def study_learning(experiment: skim.Experiment) -> None:
    """Adds the agent before REINFORCE (the reader, with its untrained policies), and the rereads and tokens after."""
    result, test = experiment.result, experiment.data["test"]
    result["untrained"] = skim.score(skim.evaluate(experiment.reader, test), test)
    paths = [outcome.path for outcome in skim.evaluate(experiment.agent, test)]
    result["rereads"] = fmean(len(set(path)) < len(path) for path in paths)
    texts = [example.tokens.split(experiment.config.chunk_size) for example in test]
    result["tokens"] = fmean(sum(len(text[chunk]) for chunk in path) for text, path in zip(texts, paths))


def rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 5))


def make_run(name: str, settings: dict[str, Any], work: Path) -> None:
    shutil.rmtree(work / name, ignore_errors=True)  # whatever a killed attempt left
    experiment = skim.Experiment(skim.Config(**settings, out=str(work / name)))
    if experiment.config.finetune:
        share_encoder(experiment, work / "encoders")
    experiment.prepare()
    share_reader(experiment, work / "readers")
    experiment.train_agent()
    experiment.test()
    experiment.save()
    study_learning(experiment)
    if experiment.config.moves == "any":
        study_free_moves(experiment)
    keep(name, experiment.result, work)


def keep(name: str, result: dict[str, Any], work: Path) -> None:
    result["config"] |= {"out": None, "data_dir": None}
    del result["seconds"]  # shared readers and caches make them meaningless; benchmark.py measures time
    result["machine"] = this_machine()
    mark_finished(work / "results" / f"{name}.json", (json.dumps(rounded(result)) + "\n").encode())
    print(f"{name}: {result['agent']['accuracy']:.1%} at {result['agent']['chunks']:.2f} chunks", file=sys.stderr)


def is_finished(name: str, folder: Path, settings: dict[str, Any]) -> bool:
    """Whether `folder` has this result from today's code and, if it is a run, with these settings."""
    path = folder / f"{name}.json"
    if not path.exists() or name in outdated.read(folder)["commits"]:
        return False
    return not settings or settings.items() <= json.loads(path.read_bytes())["config"].items()


def copy_result(name: str, work: Path, published: Path) -> None:
    mark_finished(published / f"{name}.json", (work / "results" / f"{name}.json").read_bytes())
    outdated.strike(name, published)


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
    timings = {  # each apart, so that no machine needs all the agents
        f"benchmark-{part}": Extra(["experiments/benchmark.py", work, "--only", part, "--out"], agents)
        for part, agents in plan.TIMED.items()
    }
    systems = {
        f"{name}-s{seed}": Extra([f"exercises/{script}", "--dataset", dataset, "--seed", str(seed), "--out"])
        for name, (script, dataset) in plan.SYSTEMS.items()
        for seed in plan.SEEDS
    }
    return systems | {
        "tfidf": Extra(["experiments/tfidf.py"]),
        "traces": Extra(["experiments/traces.py", work / "free-cnn-s0"], ["free-cnn-s0"]),
        "toy_paths": Extra(["experiments/toy_paths.py", work / "toy-s0"], ["toy-s0"]),
        "truncation": Extra(["experiments/truncation.py"]),
        **timings,
        "coursework": Extra(["exercises/course.py", "curves"]),
        "coursework_hard": Extra(["exercises/course.py", "curves", "--hard"]),
        "coursework_news": Extra(["exercises/course.py", "curves", "--news"]),
    }


def make_extra(name: str, extra: Extra, work: Path) -> None:
    for run in extra.agents:
        if not (work / run / "model.pt").exists():  # its result came from another machine
            make_run(run, plan.full()[run], work)
    script, *arguments = extra.command
    draft = work / f"{name}.draft"
    shutil.rmtree(draft, ignore_errors=True)  # a folder that a killed attempt left. A file may be carried on.
    work.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, ROOT / script, *arguments, draft], check=True)
    written = draft / "result.json" if draft.is_dir() else draft
    mark_finished(work / "results" / f"{name}.json", written.read_bytes())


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
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
