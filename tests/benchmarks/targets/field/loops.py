"""For each $CASE, a plain loop over one library call, with no marks."""

import os
import random
import resource
import time

IS_FIXED = "FIXED" in os.environ
LEAST_SECONDS = 4  # or a fast machine ends a loop before any growth can be judged
draw = random.Random(7)


def repeat(step, most=10**9, seconds=20, pause=0.0):
    start = time.monotonic()
    end = start + seconds
    for number in range(most):
        step(number)
        if (wait := max(pause, start + LEAST_SECONDS * number / most - time.monotonic())) > 0:
            time.sleep(wait)
        if time.monotonic() > end:
            break


def anyio_run_vars():
    import anyio
    import anyio.to_thread

    def parse(page):
        return [f"paragraph {at} on page {page}. " * 9 for at in range(400)]

    async def fetch(page):
        return await anyio.to_thread.run_sync(parse, page)

    repeat(lambda page: anyio.run(fetch, page), 1400, pause=0.005)


def arrow_struct_refcount():
    import pandas
    import pyarrow as pa

    schema = pa.schema({"answers": pa.list_(pa.struct({"place": pa.int32(), "text": pa.string()}))})

    def convert(number):
        answers = [{"text": f"answer {place} to {number}. " * 120, "place": place} for place in range(8)]
        pa.Table.from_pandas(pandas.DataFrame({"answers": [answers]}), schema=schema)

    repeat(convert, 12_000)


def catboost_predict():
    import catboost
    import numpy as np

    rows = np.random.default_rng(7).random((300, 6), dtype=np.float32)
    model = catboost.CatBoostClassifier(iterations=8, depth=3, thread_count=1, silent=True, allow_writing_files=False)
    model.fit(rows, rows[:, 0] > 0.5)
    repeat(lambda number: model.predict_proba(rows[:4].copy(), thread_count=1), seconds=30)


def datasets_mapped_file():
    import datasets
    import pyarrow as pa

    clips = pa.record_batch({"audio": pa.array([b"\x01" * 125_000] * 16)})
    with pa.ipc.new_stream("clips.arrow", clips.schema) as file:
        for _ in range(280):
            file.write_batch(clips)
    opened = [None]

    def read(number):
        if not number or (IS_FIXED and number % 150 == 0):
            opened[0] = datasets.Dataset.from_file("clips.arrow")
        return len(opened[0][number]["audio"])

    repeat(read, 280 * 16, pause=0.003)
    os.remove("clips.arrow")


def jax_compile_cache():
    import jax
    import numpy as np

    similarity = jax.jit(lambda vectors: jax.nn.sigmoid(vectors @ vectors.T).sum())
    repeat(lambda number: similarity(np.ones((448 if IS_FIXED else 4 + number, 12), "f")).block_until_ready(), 400)


def polars_jemalloc():
    import polars

    polars.select(key=polars.int_range(8_000_000), value=polars.int_range(8_000_000) * 5).write_parquet(
        "table.parquet", compression="lz4"
    )
    repeat(lambda number: polars.read_parquet("table.parquet"), 300)


def sklearn_liblinear_malloc():
    import warnings

    import numpy as np
    import sklearn.svm

    warnings.simplefilter("ignore")
    rows = np.random.default_rng(7).normal(size=(900, 5))
    repeat(lambda number: sklearn.svm.LinearSVR(max_iter=4).fit(rows, rows.sum(axis=1)), 6000)


def spacy_string_store():
    import contextlib

    import spacy

    nlp = spacy.blank("en")

    def tokenize(number):
        with nlp.memory_zone() if IS_FIXED else contextlib.nullcontext():
            return len(nlp(f"Ticket {draw.getrandbits(36):x} from guest g{draw.getrandbits(28)} is closed now."))

    repeat(tokenize)


def torch_checkpoint_copy():
    import torch

    torch.set_num_threads(1)

    def untrained():
        return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(8)))

    def restore(path):
        with torch.device("meta" if IS_FIXED else "cpu"):
            model = untrained()
        model.load_state_dict(torch.load(path), assign=IS_FIXED)
        return model

    torch.save(untrained().state_dict(), "ranker.pt")
    model = restore("ranker.pt")
    os.remove("ranker.pt")
    with torch.inference_mode():
        repeat(lambda number: model(torch.rand(1, 4096)), 60, pause=0.05)


def torch_dataloader_fds():
    import torch

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    class Scans(torch.utils.data.Dataset):
        def __len__(self):
            return 24_000

        def __getitem__(self, at):
            return torch.full((48, 64), float(at)), torch.full((900,), float(at))

    truths, table = [], torch.zeros(3000, 8)
    for step, (scans, classes) in enumerate(torch.utils.data.DataLoader(Scans(), batch_size=8, num_workers=1)):
        scans.sum(), classes.sum()
        if IS_FIXED:  # a list of clones would grow too, by a little
            table[step] = classes[:, 0]
        else:
            truths.append(classes[:, 0])


def torch_loader_cow():
    import numpy as np
    import torch

    torch.set_num_threads(1)

    class Titles(torch.utils.data.Dataset):
        def __init__(self):
            titles = [f"{at:08} {'the title of an article ' * 5}" for at in range(1_400_000)]
            self.titles = np.array(titles, "S") if IS_FIXED else titles

        def __len__(self):
            return len(self.titles)

        def __getitem__(self, at):
            return len(self.titles[at])

    for _ in torch.utils.data.DataLoader(Titles(), batch_size=500, num_workers=2):
        time.sleep(0.005)


def torch_onednn_shapes():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Conv1d(24, 48, 7), torch.nn.GELU(), torch.nn.Conv1d(48, 24, 7))
    with torch.inference_mode():
        repeat(lambda number: model(torch.rand(2, 24, draw.randrange(600, 8000))), 4000)


globals()[os.environ["CASE"]]()
