"""Google's ArrayRecord reader, with protobuf to parse the records."""

from array_record.python.array_record_module import ArrayRecordReader
from tensorboard.compat.proto import types_pb2
