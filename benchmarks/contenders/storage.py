"""Listing, object storage and `inspect`."""

import http.client
import os

import tfr_arrow as tfr


def read_bucket(port, key):
    # Keep the S3 client from looking for a cloud's metadata address.
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    uri = f"s3://some:body@bucket/{key}?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"
    return lambda: tfr.read_table(uri)


def requests_in_turn(port, keys):
    """One GET for each object, with nothing listed or decoded."""

    def fetch():
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for key in keys:
            connection.request("GET", f"/bucket/{key}")
            connection.getresponse().read()

    return fetch


def head(path):
    return lambda: tfr.read_table(path, n_rows=5)


def plan(path):
    return lambda: tfr.read_batches(path).schema


def just_the_files(path):
    def read():
        for entry in os.scandir(path):
            with open(entry, "rb") as file:
                file.read()

    return read


def inspect(path):
    return lambda: tfr.inspect(path)
