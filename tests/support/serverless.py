"""A gateway before a real Spark Connect server, which refuses what Databricks' serverless compute is said to."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from pyspark.sql.connect import proto

# PySpark's client reads these itself.
KNOWN = ("spark.sql.", "spark.connect.", "spark.python.")
STREAMING = ("ExecutePlan", "ReattachExecute")
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


def refusal(method, content):
    if method == "Config":
        operation = proto.ConfigRequest.FromString(content).operation
        asked = getattr(operation, operation.WhichOneof("op_type"))
        keys = [*getattr(asked, "keys", ()), *(pair.key for pair in getattr(asked, "pairs", ()))]
        return next((f"[CONFIG_NOT_AVAILABLE] {key}" for key in keys if not key.startswith(KNOWN)), None)
    if method == "AnalyzePlan" and proto.AnalyzePlanRequest.FromString(content).WhichOneof("analyze") == "persist":
        return "[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE"
    if method == "ExecutePlan":
        command = proto.ExecutePlanRequest.FromString(content).plan.command
        if command.WhichOneof("command_type") == "checkpoint_command" or command.sql_command.input.sql.query == "SET":
            return "[NOT_SUPPORTED_WITH_SERVERLESS] This command"
    return None


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, channel):
        self._channel = channel

    def service(self, details):
        method = details.method.rpartition("/")[2]

        @contextlib.contextmanager
        def relaying(content, context):
            if reason := refusal(method, content):
                context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)
            try:
                yield
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        def stream(content, context):
            with relaying(content, context):
                yield from self._channel.unary_stream(details.method)(content)

        def single(content, context):
            call = self._channel.stream_unary if method == "AddArtifacts" else self._channel.unary_unary
            with relaying(content, context):
                return call(details.method)(content)

        if method in STREAMING:
            return grpc.unary_stream_rpc_method_handler(stream)
        return (
            grpc.stream_unary_rpc_method_handler if method == "AddArtifacts" else grpc.unary_unary_rpc_method_handler
        )(single)


@contextlib.contextmanager
def gateway(port):
    """Its own port."""
    with grpc.insecure_channel(f"127.0.0.1:{port}", UNLIMITED) as channel:
        server = grpc.server(ThreadPoolExecutor(16), [Gateway(channel)], options=UNLIMITED)
        own = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield own
        finally:
            server.stop(0)
