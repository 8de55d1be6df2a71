"""The protocol buffer messages that programs make themselves."""

from tensorboard.compat.proto import config_pb2, event_pb2, graph_pb2, node_def_pb2, summary_pb2

from stillflow.api.namespace import publish

for _name in ("ConfigProto", "GPUOptions", "GraphOptions", "OptimizerOptions", "RunOptions", "RunMetadata"):
    publish(getattr(config_pb2, _name), _name)
publish(graph_pb2.GraphDef, "GraphDef")
publish(node_def_pb2.NodeDef, "NodeDef")
publish(summary_pb2.Summary, "Summary", "summary.Summary")
publish(summary_pb2.HistogramProto, "HistogramProto")
publish(event_pb2.Event, "Event", "summary.Event")
