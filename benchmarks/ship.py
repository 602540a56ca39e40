"""A student in int8 ONNX against its teacher: size, accuracy, latency and the time to start.

The teacher is `auto` with its default encoders, on 10 rows a class. The student gets those rows,
and the texts of the other training rows without their labels. Run it on one thread.
"""

import contextlib
import os
import re
import resource
import statistics
import subprocess
import sys
import time
import uuid

import few_sets
from common import encode, parser, show

import trainers
from trainers import Pairs, Scorer
from trainers.api.default_encoders import default_encoders
from trainers.tasks import task_of

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SCORER = "import sys, trainers; trainers.Scorer.load(sys.argv[1], keep=False).predict([input()])"


def pairs_of(rows):
    return Pairs.of(*zip(*rows, strict=True))


def train_both(name, arguments):
    """Return the scored rows, the folders of the teacher and the student, and the report."""
    pool, dev, test = few_sets.load(name, arguments.data)
    labelled, scored = few_sets.draw(name, arguments.data, 10, 0), dev if arguments.dev else test
    train, known = pairs_of(labelled), {text for text, _ in labelled + dev}
    teacher, student = arguments.work / f"{name}-teacher", arguments.work / f"{name}-student"
    encoders = default_encoders(train, task_of(train))
    spaces = encode([text for text, _ in labelled], encoders, arguments)
    trainers.train(
        "auto", train, shards=arguments.shards, space=spaces, out=teacher, overwrite=True
    )
    unlabelled = Pairs.of([text for text, _ in pool if text not in known])
    report = trainers.distill(
        *(teacher, [train, unlabelled], pairs_of(scored)),
        model=arguments.student,
        shards=arguments.shards,
        out=student,
        overwrite=True,
    )
    return scored, unlabelled, teacher, student, report


def lines_of(folder):
    return re.search("```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]


def predictor(folder):
    """The README's own function, with its session held to one thread."""
    import onnxruntime

    options, names = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads = 1
    with contextlib.chdir(folder), contextlib.redirect_stdout(None):
        exec(lines_of(folder), names)
        names["session"] = onnxruntime.InferenceSession("model.onnx", options)
    return names["predict"]


def milliseconds(predictors, texts, turn=25):
    """The median CPU time for one text. They take turns, each for some texts in a row."""
    times = [[] for _ in predictors]
    for start in range(0, len(texts), turn):
        for own, predict in zip(times, predictors, strict=True):
            for text in texts[start : start + turn]:
                started = time.process_time()
                predict([text])
                own.append(time.process_time() - started)
    return [1000 * statistics.median(each) for each in times]


def seconds_to_start(commands, folder, rounds):
    """The median CPU time of a new process, up to its first answer. They take turns."""
    times = [[] for _ in commands]
    for _ in range(rounds):
        for own, words in zip(times, commands, strict=True):
            text = f"Where is my card {uuid.uuid4().hex[:6]}?".encode()
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(
                [sys.executable, "-c", *words],
                input=text,
                cwd=folder,
                check=True,
                capture_output=True,
            )
            own.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return list(map(statistics.median, times))


def measure(name, arguments):
    scored, unlabelled, teacher, student, report = train_both(name, arguments)
    folder = arguments.work / f"{name}-onnx"
    int8 = {"onnx": True, "precision": "int8", "check": unlabelled}
    exported = trainers.bundle(student, folder, overwrite=True, **int8)
    predict, scorer = predictor(folder), Scorer.load(teacher, arguments.shards)
    unseen = ~Scorer.load(student).opened.seen(pairs_of(scored))
    scored = [row for row, is_unseen in zip(scored, unseen, strict=True) if is_unseen]
    texts = [text for text, _ in scored]
    accuracy = few_sets.score(name, scored, [predict([text])[0] for text in texts])
    large = few_sets.score(name, scored, scorer.predict(texts))

    uncached = Scorer.load(teacher, arguments.work / "no-cache", keep=False)
    uncached.warm_up()
    slow, fast = milliseconds([uncached.predict, predict], texts[:: len(texts) // 100][:100])
    commands = [SCORER, teacher], [SCORER, student], [lines_of(folder)]
    starts = seconds_to_start(commands, folder, arguments.rounds)
    return {
        "unlabelled texts": f"{len(unlabelled):,}",
        "scored rows": f"{len(scored):,}",
        "student": report["trainer"],
        "seconds to distill": f"{report['seconds']:.0f}",
        "agreement with the teacher": f"{report['agreement']['value']:.3f}",
        "teacher's accuracy": f"{large:.3f}",
        "student's accuracy": f"{report['test']['accuracy']:.3f}",
        "student's accuracy in int8": f"{accuracy:.3f} ({accuracy - large:+.3f})",
        "fp32 graph's largest difference": f"{exported['difference']:.0e}",
        "int8 predictions that agree": f"{exported['agreeing'] / exported['checked']:.1%}",
        "teacher's MB": f"{report['teacher']['bytes'] / 1e6:,.0f}",
        "ONNX folder's MB": f"{exported['bytes'] / 1e6:.1f}",
        "ms a text, teacher and ONNX": f"{slow:.1f}, {fast:.2f} ({slow / fast:.0f} times)",
        "s to start: teacher, student, ONNX": ", ".join(f"{each:.2f}" for each in starts),
    }


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=["banking77", "hwu64"])
    options.add_argument("--student", default="all-MiniLM-L6-v2")
    options.add_argument("--precision", default="fp32", help="of the teacher's vectors")
    options.add_argument("--dev", action="store_true", help="score the dev rows, not the test rows")
    options.add_argument("--rounds", type=int, default=3)
    arguments = options.parse_args()
    arguments.work = arguments.work.resolve()
    arguments.shards = arguments.work / "shards"
    columns = [measure(name, arguments) for name in arguments.sets]
    rows = [[title, *(each[title] for each in columns)] for title in columns[0]]
    show("A student beside its teacher", ["", *arguments.sets], rows)
