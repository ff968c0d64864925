"""Asks the coordinator at the given address for four GPUs, and prints their indices."""

import json
import sys

import grpc
from lanemap.v1 import hints_pb2, hints_pb2_grpc

with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    request = hints_pb2.PlaceRequest(count=4, pattern=hints_pb2.PATTERN_HOST)
    answer = hints_pb2_grpc.HintsStub(channel).Place(request, timeout=60)
print(json.dumps([rank.gpu for rank in answer.ranks]))
