"""The message type of the benchmarks, for both environments."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

SHOP = """name: "shop.proto" package: "shop" syntax: "proto3"
enum_type { name: "State" value { name: "OPEN" number: 0 } value { name: "PAID" number: 1 }
    value { name: "SHIPPED" number: 2 } }
message_type { name: "Place"
    field { name: "latitude" number: 1 type: TYPE_DOUBLE } field { name: "longitude" number: 2 type: TYPE_DOUBLE } }
message_type { name: "Customer"
    field { name: "id" number: 1 type: TYPE_INT64 } field { name: "name" number: 2 type: TYPE_STRING }
    field { name: "home" number: 3 type: TYPE_MESSAGE type_name: ".shop.Place" } }
message_type { name: "Item"
    field { name: "code" number: 1 type: TYPE_STRING } field { name: "count" number: 2 type: TYPE_INT32 }
    field { name: "price" number: 3 type: TYPE_FLOAT } }
message_type { name: "Order"
    field { name: "id" number: 1 type: TYPE_INT64 }
    field { name: "state" number: 2 type: TYPE_ENUM type_name: ".shop.State" }
    field { name: "customer" number: 3 type: TYPE_MESSAGE type_name: ".shop.Customer" }
    field { name: "items" number: 4 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Item" }
    field { name: "coupons" number: 5 label: LABEL_REPEATED type: TYPE_INT32 }
    field { name: "gift" number: 6 type: TYPE_BOOL } }
"""


def order_class() -> type:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SHOP, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
