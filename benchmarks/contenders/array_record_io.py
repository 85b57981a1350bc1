"""Google's ArrayRecord reader, with protobuf to parse the records."""

from array_record.python.array_record_module import ArrayRecordReader

from tests.support import parse


def read(path):
    return lambda: [parse(record) for record in ArrayRecordReader(path).read_all()]
