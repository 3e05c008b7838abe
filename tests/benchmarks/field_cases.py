"""The cases of the `field` benchmark. Each comes from a public bug report, and says what the report must print."""

import json
from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    source: str
    packages: str
    """Requirements, or the name of one of `environments.SERVERS`."""
    verdict: str
    """A pattern for the first finding's title. A line under "Not leaks" has the title BOUNDED."""
    says: tuple[str, ...]
    """Patterns that must all be in the first finding."""
    fixed_packages: str = ""
    """The release that has the fix. Without one, the program's workaround stands for it."""
    fixed_env: str = ""
    python: str = "3.11"
    traffic: Callable[[int], tuple] | str | None = None
    """A server's request by its number, or `client` if the program has a client of its own, or `jobs` if that client
    feeds a worker through Redis. None for a loop."""
    requests: int = 0


_ARTICLE = json.dumps({"text": "lorem " * 700}), {"Content-Type": "application/json"}
_UVICORN = "uvicorn==0.58.0"
_FASTAPI = f"fastapi==0.135.1 starlette==0.52.1 pydantic==2.11.9 {_UVICORN}"
_CELERY = "celery==5.3.6 kombu==5.3.5 billiard==4.2.0 redis==5.0.1"

CASES = {
    "aiohttp_404_cache": Case(
        "aio-libs/aiohttp#9852",
        "aiohttp==3.10.10",
        "LEAK",
        (r"held by .*aiohttp\.web_app\.\w*build_middlewares",),
        fixed_packages="aiohttp==3.10.11",
        traffic=lambda number: ("GET", "/classify" if number % 3 else "/robots.txt"),
        requests=20_000,
    ),
    "anyio_run_vars": Case(
        "agronholm/anyio#1203",
        "anyio==4.14.1",
        "LEAK",
        (r"held by +anyio\.lowlevel\._run_vars", "Task"),
        fixed_packages="anyio==4.16.0",
    ),
    "arrow_struct_refcount": Case(
        "apache/arrow#37989",
        "pyarrow==13.0.0 pandas==2.1.1 numpy==1.26.4",
        "LEAK",
        (r"> .*from_pandas", "libarrow_python"),
        fixed_packages="pyarrow==21.0.0 pandas==2.3.3",
    ),
    "catboost_predict": Case(
        "catboost/catboost#1835",
        "catboost==0.26.1 numpy==1.23.5 pandas==1.5.3",
        "LEAK",
        (r"> .*predict_proba", "_catboost"),
        fixed_packages="catboost==1.0.0 numpy==1.23.5 pandas==1.5.3",
        python="3.9",
    ),
    "celery_failed_tasks": Case(
        "celery/celery#8882", _CELERY, ".*", ("cyclic garbage", "traceback", r"(einfo|trace)\.py:"), traffic="jobs"
    ),
    "datasets_mapped_file": Case(
        "huggingface/datasets#4883",
        "datasets==3.6.0 pyarrow==27.0.0 numpy==2.2.6",
        "(?!LEAK)",
        (r"clips\.arrow", "mapped"),
    ),
    "jax_compile_cache": Case("jax-ml/jax#2072", "jax", ".*", (r"similarity\(", "(?i)pad")),
    "litestar_prometheus_labels": Case(
        "litestar-org/litestar#4891",
        f"litestar==2.24.0 prometheus-client==0.27.0 {_UVICORN}",
        "LEAK",
        (r"GET /uploads/\{upload", r"\.labels\(", "group_path"),
        traffic=lambda number: ("GET", f"/uploads/{number}" if number % 4 else "/health"),
        requests=8000,
    ),
    "polars_jemalloc": Case(
        "pola-rs/polars#21497",
        "polars==1.23.0",
        "RETENTION",
        ("_RJEM_MALLOC_CONF",),
        fixed_env="_RJEM_MALLOC_CONF=muzzy_decay_ms:0,dirty_decay_ms:0",
    ),
    "rembg_simultaneous_cutouts": Case(
        "danielgatis/rembg#289",
        f"pillow==12.0.0 {_FASTAPI}",
        "PEAK",
        ("(?i)requests at once", "POST /cutout", r"in cut_out|Image(File)?\.py:"),
        traffic="client",
    ),
    "sklearn_liblinear_malloc": Case(
        "scikit-learn/scikit-learn#34256",
        "scikit-learn==1.9.0",
        "LEAK",
        (r"> .*\.fit\(", "_liblinear"),
        fixed_packages="scikit-learn==1.9.1",
    ),
    "sklearn_silhouette_matrix": Case(
        "scikit-learn/scikit-learn#7175",
        f"scikit-learn==1.8.0 {_FASTAPI}",
        "PEAK",
        ("(?i)one request", "GET /cohesion", r"in cohesion|silhouette_s|(pairwise|extmath)\.py:"),
        traffic=lambda number: ("GET", f"/cohesion?rows={9000 if number == 500 else 300 + number % 200}"),
        requests=1000,
    ),
    "spacy_string_store": Case(
        "explosion/spaCy#5083", "spacy==3.8.7 numpy==2.2.6 click", "LEAK", (r"held by .*nlp\.vocab", r"> .*nlp\(")
    ),
    "starlette_shared_exception": Case(
        "Kludex/starlette#3205",
        _FASTAPI,
        "LEAK",
        ("POST /summarize, only when the request fails", r"held by .*FORBIDDEN", "Raise a new exception"),
        traffic=lambda number: ("POST", f"/summarize?key={'valid' if number % 3 else 'expired'}", *_ARTICLE),
        requests=9000,
    ),
    "torch_checkpoint_copy": Case(
        "pytorch/pytorch#123334", "torchserve", "PEAK", ("(?i)two copies", r"in restore|serialization\.py:")
    ),
    "torch_dataloader_fds": Case("pytorch/pytorch#11201", "torchserve", "LEAK", ("shared memory", "held by .*truths")),
    "torch_loader_cow": Case("pytorch/pytorch#5902", "torchserve", "(?!LEAK)", ("cop(y|ied)", r"\.titles")),
    "torch_onednn_shapes": Case(
        "pytorch/pytorch#98688",
        "torchserve",
        "(?!LEAK)",
        ("ONEDNN_PRIMITIVE_CACHE_CAPACITY",),
        fixed_env="ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 LRU_CACHE_CAPACITY=1",
    ),
    "uvicorn_ws_deflate": Case(
        "Kludex/uvicorn#1862",
        "uvicorn==0.52.4 uvloop==0.22.1 httptools==0.9.0 websockets==15.0.1 fastapi==0.135.1",
        "(?!LEAK)",
        ("connections", "permessage_deflate"),
        traffic="client",
    ),
}
