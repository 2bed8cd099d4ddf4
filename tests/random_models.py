"""Seeded ONNX models of loops and branches nested in each other, on small integers, so exact."""

import itertools
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

INT64, BOOL = TensorProto.INT64, TensorProto.BOOL


class Scope(NamedTuple):
    """Names by kind. Subgraphs get a copy, and so capture values from any depth."""

    nodes: list
    pairs: list  # of shape [2]
    lines: list  # of rank 1, and any size

    def inner(self):
        return Scope([], list(self.pairs), list(self.lines))


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{number}" for number in itertools.count())
        self.dtype = self.random.choice([np.float32, np.int64, np.int32])
        self.element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def node(self, scope, op, *inputs, outputs=None, **attributes):
        names = [next(self.names) for _ in range(1 if outputs is None else outputs)]
        scope.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs is None else names

    def constant(self, scope, value, dtype=None):
        tensor = numpy_helper.from_array(np.array(value, dtype or self.dtype))
        return self.node(scope, "Constant", value=tensor)

    def info(self, name, element=None, shape=None):
        """As exporters do, it often leaves out the shape or the whole type."""
        if element is None and self.chance():
            return helper.make_empty_tensor_value_info(name)
        return helper.make_tensor_value_info(name, element or self.element, shape)

    def graph(self, scope, inputs, outputs):
        outputs = [self.info(self.node(scope, "Identity", n), *rest) for n, *rest in outputs]
        return helper.make_graph(scope.nodes, next(self.names), inputs, outputs)

    def pair(self, scope):
        return self.random.choice(scope.pairs[-4:] if self.chance(0.7) else scope.pairs)

    def line(self, scope):
        return self.random.choice([*scope.lines[-2:], self.pair(scope)])

    def condition(self, scope, rank):
        total = self.node(scope, "ReduceSum", self.line(scope), keepdims=rank)
        limit = self.constant(scope, self.random.randint(-6, 12))
        return self.node(scope, self.random.choice(["Less", "Greater"]), total, limit)

    def fill(self, scope, depth):
        for _ in range(self.random.randint(1, 3)):
            if depth and self.chance(0.55):
                self.random.choice([self.loop, self.loop, self.branch])(scope, depth - 1)
            else:
                self.arithmetic(scope)

    def arithmetic(self, scope):
        kind = self.random.choice(["Add", "Sub", "Max", "Concat", "NonZero", "Sum"])
        if kind == "Concat":
            scope.lines.append(self.node(scope, kind, self.line(scope), self.pair(scope), axis=0))
        elif kind == "NonZero":
            found = self.node(scope, kind, self.line(scope))
            flat = self.node(scope, "Squeeze", found, self.constant(scope, [0], np.int64))
            scope.lines.append(self.node(scope, "Cast", flat, to=self.element))
        else:
            other = self.pair(scope)
            if kind == "Sum":
                kind, other = "Add", self.node(scope, "ReduceSum", self.line(scope), keepdims=1)
            value = self.node(scope, kind, self.pair(scope), other)
            limits = [self.constant(scope, limit) for limit in (-9, 9)]
            scope.pairs.append(self.node(scope, "Clip", value, *limits))

    def branch(self, scope, depth):
        graphs = {}
        for name in ("then_branch", "else_branch"):
            inner = scope.inner()
            if self.chance(0.2):
                inner.pairs[:] = [self.constant(inner, [self.random.randint(-3, 3), 1])]
            else:
                self.fill(inner, depth)
            graphs[name] = self.graph(inner, [], [(inner.pairs[-1],), (self.line(inner),)])
        condition = self.condition(scope, self.random.randint(0, 1))
        pair, line = self.node(scope, "If", condition, outputs=2, **graphs)
        scope.pairs.append(pair)
        scope.lines.append(line)

    def loop(self, scope, depth):
        pairs, lines, rows = (self.random.randint(0, 2) for _ in range(3))
        pairs += not pairs + lines + rows
        rank, counted = self.random.randint(0, 1), self.chance(0.7)
        iteration, going, *carried = (next(self.names) for _ in range(2 + pairs + lines))
        inner = scope.inner()
        inner.pairs.extend(carried[:pairs])
        inner.lines.extend(carried[pairs:])
        number = self.node(inner, "Cast", iteration, to=self.element)
        inner.pairs.append(self.node(inner, "Add", self.pair(inner), number))
        self.fill(inner, depth)
        again = self.condition(inner, rank) if self.chance() else going
        if not counted:
            last = self.constant(inner, self.random.randint(0, 3), np.int64)
            again = self.node(inner, "And", again, self.node(inner, "Less", iteration, last))
        outputs = [(again, BOOL, [1] * rank)]
        outputs += [(self.pair(inner),) for _ in range(pairs)]
        outputs += [(self.line(inner),) for _ in range(lines)]
        outputs += [(self.pair(inner), self.element, [2]) for _ in range(rows)]
        inputs = [self.info(iteration, INT64, [1] * rank), self.info(going, BOOL, [1] * rank)]
        body = self.graph(inner, inputs + list(map(self.info, carried)), outputs)
        count = self.random.randint(-1, 4) if counted else 2**63 - 1
        operands = [
            self.constant(scope, [count] if rank else count, np.int64)
            if counted or self.chance()
            else "",
            self.condition(scope, rank) if self.chance() else "",
            *(self.pair(scope) for _ in range(pairs)),
            *(self.line(scope) for _ in range(lines)),
        ]
        results = self.node(scope, "Loop", *operands, outputs=pairs + lines + rows, body=body)
        scope.pairs.extend(results[:pairs])
        scope.lines.extend(results[pairs : pairs + lines])
        for stacked in results[pairs + lines :]:
            flat = self.constant(scope, [-1], np.int64)
            scope.lines.append(self.node(scope, "Reshape", stacked, flat))
            self.stacked.append((scope, stacked))

    def model(self):
        scope, self.stacked = Scope([], ["x"], ["y"]), []
        self.random.choice([self.loop, self.loop, self.branch])(scope, 2)
        self.fill(scope, 1)
        outputs = [(name, self.element, [None]) for name in scope.pairs + scope.lines]
        outputs += [(name, self.element, [None] * 2) for s, name in self.stacked if s is scope]
        inputs = [self.info("x", self.element, [2]), self.info("y", self.element, ["n"])]
        opset = helper.make_opsetid("", self.random.choice([13, 16, 17, 19, 21]))
        return helper.make_model(
            self.graph(scope, inputs, outputs), opset_imports=[opset], ir_version=10
        )

    def inputs(self):
        sizes = [2, self.random.randint(0, 4)]
        return [np.array([self.random.randint(-4, 4) for _ in range(n)], self.dtype) for n in sizes]
