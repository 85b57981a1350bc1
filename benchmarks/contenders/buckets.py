"""Reading from the slow server, and fetching the same bytes with the bare client that we use for each store."""

from concurrent.futures import ThreadPoolExecutor

import tfr_arrow as tfr
from benchmarks import slow_bucket

RANGE_BYTES = 4 << 20


def read(store, port, path):
    host = f"127.0.0.1:{port}"
    source = {
        "S3": f"s3://some:body@bucket/{path}?region=us-east-1&scheme=http&endpoint_override={host}",
        "Google": f"gs://anonymous@bucket/{path}?scheme=http&endpoint_override={host}",
        "Azure": f"abfs://account@{host}/bucket/{path}?enable_tls=false&credential_kind=anonymous",
    }[store]
    return lambda: tfr.read_table(source)


def fetch(store, port, sizes, concurrency):
    get = _getter(store, f"http://127.0.0.1:{port}", concurrency)
    ranges = [
        (key, start, min(start + RANGE_BYTES, size) - 1)
        for key, size in sizes.items()
        for start in range(0, size, RANGE_BYTES)
    ]

    def fetch_all():
        with ThreadPoolExecutor(concurrency) as pool:
            assert sum(pool.map(lambda wanted: len(get(*wanted)), ranges)) == sum(sizes.values())

    return fetch_all


def _getter(store, site, concurrency):
    """`get(key, first, last)`, which gives those bytes."""
    import requests

    session = requests.Session()
    session.trust_env = False
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=concurrency))
    if store == "S3":
        import botocore.config
        import botocore.session

        login = {"aws_access_key_id": "some", "aws_secret_access_key": "body", "region_name": "us-east-1"}
        config = botocore.config.Config(max_pool_connections=concurrency)
        s3 = botocore.session.Session().create_client("s3", endpoint_url=site, config=config, **login)
        return lambda key, *span: s3.get_object(Bucket="bucket", Key=key, Range=_range(*span))["Body"].read()
    if store == "Azure":
        from azure.storage.blob import ContainerClient

        container = ContainerClient(f"{site}/account", "bucket", session=session, connection_data_block_size=1 << 20)
        return lambda key, first, last: container.download_blob(key, first, last + 1 - first).readall()
    folder = site + slow_bucket.GOOGLE

    def get(key, *span):
        return session.get(f"{folder}/{key}?alt=media", headers={"Range": _range(*span)}, stream=True).raw.read()

    return get


def _range(first, last):
    return f"bytes={first}-{last}"
