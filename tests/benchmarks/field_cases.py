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
    "celery_scheduled_reminders": Case(
        "celery/celery#9849",
        "celery==5.6.1 kombu==5.6.2 redis==5.2.1 packaging==25.0",
        "(?!LEAK)",
        ("taken in|backlog", "_brpop_read|decode_body"),
        traffic="jobs",
    ),
    "dask_chunked_statistics": Case(
        "dask/dask#7583",
        "dask==2021.7.2 numpy==1.21.6",
        "PEAK",
        ("large blocks from one line", "is in dask"),
        fixed_packages="dask==2021.8.1 numpy==1.21.6",
        python="3.9",
    ),
    "datasets_mapped_file": Case(
        "huggingface/datasets#4883",
        "datasets==3.6.0 pyarrow==27.0.0 numpy==2.2.6",
        "(?!LEAK)",
        (r"clips\.arrow", "mapped"),
    ),
    "dramatiq_async_actor": Case(
        "Bogdanp/dramatiq#878",
        "dramatiq==2.2.0 redis==5.2.1",
        "BOUNDED",
        ("cyclic garbage", r"run_coroutine>\.future", "made by dramatiq"),
        fixed_packages="dramatiq==2.2.1 redis==5.2.1",
        python="3.12",
        traffic="jobs",
    ),
    "dramatiq_rejected_exports": Case(
        "Bogdanp/dramatiq#351",
        "dramatiq==1.9.0 redis==3.5.3 setuptools==69.5.1",
        "BOUNDED",
        ("cyclic garbage", r"MessageProxy\._exception", "made by dramatiq"),
        fixed_packages="dramatiq==1.10.0 redis==3.5.3 setuptools==69.5.1",
        python="3.9",
        traffic="jobs",
    ),
    "duckdb_python_function": Case(
        "duckdb/duckdb-python#224",
        "duckdb==1.4.3 numpy==2.2.6",
        "LEAK",
        ("> .*render_letter", "of duckdb .* Py_DECREF"),
        fixed_packages="duckdb==1.5.0 numpy==2.2.6",
        python="3.12",
    ),
    "engineio_live_dashboard": Case(
        "miguelgrinberg/python-engineio#328",
        "python-engineio==4.6.1 eventlet==0.33.3 websocket-client==1.6.1",
        "LEAK",
        ("_DummyThread", "It is python-engineio"),
        fixed_packages="python-engineio==4.7.0 eventlet==0.33.3 websocket-client==1.6.1",
        traffic="client",
    ),
    "faiss_filtered_search": Case(
        "facebookresearch/faiss#2996",
        "faiss-cpu==1.7.4 numpy==1.26.4",
        "LEAK",
        ("> .*IDSelectorBatch", "of faiss-cpu .* not free"),
        fixed_packages="faiss-cpu==1.9.0 numpy==1.26.4",
    ),
    "fastapi_document_errors": Case(
        "fastapi/fastapi#11191",
        "fastapi==0.109.2 starlette==0.36.3 uvicorn==0.27.1",
        "BOUNDED",
        ("cyclic garbage", "exception_to_reraise", "made by fastapi"),
        fixed_packages="fastapi==0.110.0 starlette==0.36.3 uvicorn==0.27.1",
        traffic="client",
    ),
    "granian_django_api": Case(
        "emmett-framework/granian#276",
        "granian==1.2.3 django==5.0.4",
        "LEAK",
        ("requests that do not end", "<task _futures", "fails to end them"),
        fixed_packages="granian==1.3.2 django==5.0.4",
        traffic="client",
    ),
    "h5py_run_attributes": Case(
        "h5py/h5py#2771",
        "h5py==3.15.1 numpy==2.2.6",
        "LEAK",
        (r"> .*\.attrs\[", "of h5py .* Py_DECREF"),
        fixed_packages="h5py==3.16.0 numpy==2.2.6",
        python="3.12",
    ),
    "h5py_sample_reads": Case(
        "h5py/h5py#1975",
        "h5py==3.4.0 numpy==1.21.6",
        "LEAK",
        (r"> .*archive\[", "H5Screate_simple"),
        fixed_packages="h5py==3.6.0 numpy==1.21.6",
        python="3.9",
    ),
    "httpx2_snapshot_polling": Case(
        "pydantic/httpx2#948",
        "httpx2==2.2.0",
        "BOUNDED",
        ("cyclic garbage", r"BoundSyncStream\._response", "made by httpx2"),
        fixed_packages="httpx2==2.3.0",
    ),
    "hypercorn_quic_requests": Case(
        "pgjones/hypercorn#309",
        "hypercorn==0.17.3 aioquic==1.3.0 starlette==0.47.3 trustme==1.2.1",
        "LEAK",
        (r"held by .*h3\.streams", "It is hypercorn"),
        fixed_packages="hypercorn==0.18.0 aioquic==1.3.0 starlette==0.47.3 trustme==1.2.1",
        traffic="client",
    ),
    "imblearn_mixed_oversampling": Case(
        "scikit-learn-contrib/imbalanced-learn#990",
        "imbalanced-learn==0.12.4 scikit-learn==1.5.2 numpy==1.26.4",
        "PEAK",
        (r"imbalanced-learn \S+ took", "all_neighbors = "),
    ),
    "jax_compile_cache": Case("jax-ml/jax#2072", "jax", ".*", (r"similarity\(", "(?i)pad")),
    "lightgbm_click_training": Case(
        "lightgbm-org/LightGBM#2404",
        "lightgbm==4.5.0 pandas==2.2.3 numpy==2.1.3",
        "PEAK",
        (r"lightgbm \S+ took", r"to_numpy\(dtype"),
    ),
    "litestar_prometheus_labels": Case(
        "litestar-org/litestar#4891",
        f"litestar==2.24.0 prometheus-client==0.27.0 {_UVICORN}",
        "LEAK",
        (r"GET /uploads/\{upload", r"\.labels\(", "group_path"),
        traffic=lambda number: ("GET", f"/uploads/{number}" if number % 4 else "/health"),
        requests=8000,
    ),
    "onnxruntime_text_labels": Case(
        "microsoft/onnxruntime#22271",
        "onnxruntime==1.19.2 onnx==1.16.2 numpy==1.26.4",
        "LEAK",
        (r"> .*session\.run", "Py_DECREF.* of onnxruntime"),
        fixed_packages="onnxruntime==1.21.0 onnx==1.16.2 numpy==1.26.4",
    ),
    "pandas_json_batches": Case(
        "pandas-dev/pandas#43877",
        "pandas==1.3.3 numpy==1.23.5",
        "LEAK",
        ("> .*to_json", "of pandas .* Py_DECREF"),
        fixed_packages="pandas==1.5.0 numpy==1.23.5",
        python="3.9",
    ),
    "pmml_forest_scoring": Case(
        "iamDecode/sklearn-pmml-model#50",
        "sklearn-pmml-model==1.0.2 scikit-learn==1.1.3 numpy==1.23.5 pandas==1.5.3",
        "LEAK",
        ("CategoryCacheMgr", "of sklearn-pmml-model .* not free"),
        fixed_packages="sklearn-pmml-model==1.0.3 scikit-learn==1.1.3 numpy==1.23.5 pandas==1.5.3",
        python="3.9",
    ),
    "polars_jemalloc": Case(
        "pola-rs/polars#21497",
        "polars==1.23.0",
        "RETENTION",
        ("_RJEM_MALLOC_CONF",),
        fixed_env="_RJEM_MALLOC_CONF=muzzy_decay_ms:0,dirty_decay_ms:0",
    ),
    "pytorch_custom_activation": Case(
        "pytorch/pytorch#5569", "torchserve", "BOUNDED", ("cyclic garbage", r"ctx\.result = result")
    ),
    "rembg_simultaneous_cutouts": Case(
        "danielgatis/rembg#289",
        f"pillow==12.0.0 {_FASTAPI}",
        "PEAK",
        ("(?i)requests at once", "POST /cutout", r"in cut_out|Image(File)?\.py:"),
        traffic="client",
    ),
    "requests_backup_upload": Case(
        "psf/requests#3925",
        "requests==2.32.3 requests-toolbelt==1.0.0",
        "PEAK",
        (r"requests \S+ took", "_encode_files"),
        python="3.12",
    ),
    "sanic_short_connections": Case(
        "sanic-org/sanic#2831",
        "sanic==23.6.0 setuptools==69.5.1",
        "LEAK",
        (r"call_later\(.*check_timeouts", "Cancel it"),
        fixed_packages="sanic==23.12.1 setuptools==69.5.1",
        traffic="client",
    ),
    "scipy_normal_density": Case(
        "scipy/scipy#14095",
        "scipy==1.6.3 numpy==1.21.6",
        "PEAK",
        (r"scipy \S+ took", r"np\.extract\(cond"),
        fixed_packages="scipy==1.7.0 numpy==1.21.6",
        python="3.9",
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
    "sqlalchemy_order_report": Case(
        "sqlalchemy/sqlalchemy#6869",
        "sqlalchemy==1.4.22",
        "LEAK",
        ("held by .*_compiled_cache", "It is SQLAlchemy"),
        fixed_packages="sqlalchemy==1.4.23",
        python="3.9",
    ),
    "starlette_shared_exception": Case(
        "Kludex/starlette#3205",
        _FASTAPI,
        "LEAK",
        ("POST /summarize, only when the request fails", r"held by .*FORBIDDEN", "Raise a new exception"),
        traffic=lambda number: ("POST", f"/summarize?key={'valid' if number % 3 else 'expired'}", *_ARTICLE),
        requests=9000,
    ),
    "staticframe_row_filters": Case(
        "static-frame/static-frame#224",
        "static-frame==0.6.20 numpy==1.19.5",
        "BOUNDED",
        ("cyclic garbage", r"TypeBlocks\.iloc", "made by static-frame"),
        fixed_packages="static-frame==0.6.22 numpy==1.19.5",
        python="3.9",
    ),
    "statsforecast_arima_regressors": Case(
        "Nixtla/statsforecast#1006",
        "statsforecast==2.0.1 numpy==1.26.4 scipy==1.13.1 pandas==2.2.3 pyarrow==17.0.0",
        "PEAK",
        (r"statsforecast \S+ took", r"linalg\.svd\(xreg"),
    ),
    "statsmodels_seasonal_forecast": Case(
        "statsmodels/statsmodels#6034",
        "statsmodels==0.14.4 scipy==1.13.1 numpy==1.26.4",
        "PEAK",
        ("kalman_smoother", "low_memory="),
    ),
    "strawberry_product_queries": Case(
        "strawberry-graphql/strawberry#4606",
        "strawberry-graphql==0.326.1 starlette==0.47.3 uvicorn==0.35.0 python-multipart==0.0.20",
        "LEAK",
        ("held by .*parser_cache", "no maxsize"),
        fixed_packages="strawberry-graphql==0.327.0 starlette==0.47.3 uvicorn==0.35.0 python-multipart==0.0.20",
        traffic="client",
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
    "uvicorn_file_uploads": Case(
        "Kludex/uvicorn#371",
        "uvicorn==0.20.0 flask==3.0.3 a2wsgi==1.10.8",
        "PEAK",
        (r"> .*body\.write", "is in uvicorn"),
        fixed_packages="uvicorn==0.23.2 flask==3.0.3 a2wsgi==1.10.8",
        traffic="client",
    ),
    "uvicorn_ws_deflate": Case(
        "Kludex/uvicorn#1862",
        "uvicorn==0.52.4 uvloop==0.22.1 httptools==0.9.0 websockets==15.0.1 fastapi==0.135.1",
        "(?!LEAK)",
        ("connections", "permessage_deflate"),
        traffic="client",
    ),
    "xarray_prepare_export": Case(
        "pydata/xarray#11390",
        "xarray==2026.4.0 numpy==2.2.6 pandas==2.3.3",
        "PEAK",
        ("> .*drop_encoding", r"copy\.copy\(self\._data"),
        fixed_packages="xarray==2026.7.0 numpy==2.2.6 pandas==2.3.3",
        python="3.12",
    ),
    "xgboost_regression_training": Case(
        "dmlc/xgboost#9342", "xgboost-cpu==2.1.4 numpy==2.2.6", "PEAK", (r"xgboost-cpu \S+ took", "AllocateHistograms")
    ),
}
