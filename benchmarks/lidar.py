"""Message types like those of Waymo's frames, for both environments."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

LIDAR = """name: "lidar.proto" package: "lidar" syntax: "proto3"
message_type { name: "Matrix"
    field { name: "data" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
    field { name: "dims" number: 2 label: LABEL_REPEATED type: TYPE_INT32 } }
message_type { name: "Laser"
    field { name: "name" number: 1 type: TYPE_STRING } field { name: "range_image" number: 2 type: TYPE_BYTES } }
message_type { name: "Frame"
    field { name: "time" number: 1 type: TYPE_INT64 }
    field { name: "lasers" number: 2 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".lidar.Laser" } }
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(LIDAR, descriptor_pb2.FileDescriptorProto()))
Frame = message_factory.GetMessageClass(_pool.FindMessageTypeByName("lidar.Frame"))
Matrix = message_factory.GetMessageClass(_pool.FindMessageTypeByName("lidar.Matrix"))
