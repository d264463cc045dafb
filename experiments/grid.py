"""Makes the runs of plan.py that are still missing, then the tables and pictures. See ./run_all.sh."""

import argparse
import fnmatch
import hashlib
import io
import json
import platform
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import plan
import torch

import skim

ROOT = Path(__file__).resolve().parent.parent
NOT_THE_READERS = ("reward", "alpha", "gamma", "baseline", "entropy", "cold_start", "epochs", "out", "data_dir")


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
    """Fine-tuning takes up to an hour, so a run that is killed later on starts again from its result."""
    path = file_for(experiment.config, folder)
    extractor = experiment.untrained.extractor
    if path.exists():
        extractor.freeze()
        extractor.fingerprint, weights = torch.load(path, weights_only=True)
        extractor.load_state_dict(weights)
    else:
        skim.finetune(experiment.untrained, experiment.data)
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
        checkpoint(path, (experiment.result["history"], skim.trained_weights(experiment.reader)))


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
    if experiment.config.moves == "any":
        study_free_moves(experiment)
    keep(name, experiment.result, work)


def keep(name: str, result: dict[str, Any], work: Path) -> None:
    result["config"] |= {"out": None, "data_dir": None}
    del result["seconds"]  # shared readers and caches make them meaningless; benchmark.py measures time
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    result["machine"] = {"processor": processor, "threads": torch.get_num_threads(), "torch": torch.__version__}
    mark_finished(work / "results" / f"{name}.json", (json.dumps(rounded(result)) + "\n").encode())
    print(f"{name}: {result['agent']['accuracy']:.1%} at {result['agent']['chunks']:.2f} chunks", file=sys.stderr)


def make_runs(runs: plan.Plan, work: Path) -> list[str]:
    """Gives the names of the runs that failed."""
    failed = []
    for name, settings in runs.items():
        try:
            if not (work / "results" / f"{name}.json").exists():
                make_run(name, settings, work)
        except Exception as error:  # whatever it was, the other runs are still worth making
            print(f"{name} failed: {error}", file=sys.stderr)
            failed.append(name)
    return failed


def make_extras(work: Path) -> list[str]:
    """The measurements that are not runs of skim.py. Each is a script that writes one JSON file."""
    scripts: dict[str, list[Any]] = {
        "tfidf": ["experiments/tfidf.py"],
        "traces": ["experiments/traces.py", work / "free-cnn-s0"],
        "toy_paths": ["experiments/toy_paths.py", work / "toy-s0"],
        "benchmark": ["experiments/benchmark.py", work, "--out"],
        "coursework": ["exercises/course.py", "curves"],
        "coursework_hard": ["exercises/course.py", "curves", "--hard"],
        "coursework_news": ["exercises/course.py", "curves", "--news"],
    }
    failed = []
    for name, (script, *arguments) in scripts.items():
        done, draft = work / "results" / f"{name}.json", work / f"{name}.json"
        if not done.exists():
            if subprocess.run([sys.executable, ROOT / script, *arguments, draft]).returncode:
                failed.append(name)
            else:
                draft.replace(done)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["quick", "full"])
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="just these runs, such as 'imdb-cnn-*'")
    parser.add_argument("--work", type=Path, help="where runs are kept (default: runs/quick or runs/full)")
    parser.add_argument("--publish", action="store_true", help="rewrite experiments/results/, docs/ and README.md")
    args = parser.parse_args()
    if args.publish and (args.size == "quick" or args.only):
        parser.error("--publish needs the whole of full")
    work, runs = args.work or ROOT / "runs" / args.size, plan.quick() if args.size == "quick" else plan.full()
    runs = {name: runs[name] for pattern in args.only or ["*"] for name in fnmatch.filter(runs, pattern)}
    if not runs:
        parser.error("no run has such a name: see experiments/plan.py")
    failed = make_runs(runs, work)
    if args.size == "quick" or args.only:
        import tables

        print(tables.summary(tables.Results(work / "results"), runs))
    elif not (failed := failed + make_extras(work)):
        import publish  # needs matplotlib, which quick doesn't install

        if args.publish:
            shutil.copytree(work / "results", ROOT / "experiments" / "results", dirs_exist_ok=True)
        publish.write(work / "results", ROOT if args.publish else work)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}. Run the command again to retry them.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
