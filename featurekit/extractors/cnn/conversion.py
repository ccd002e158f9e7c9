"""Converting a network to a graph for OpenVINO, and rewriting that so that its convolutions take eight-bit integers."""

import warnings

import numpy as np
import openvino
import torch
from openvino import opset13 as operations

from featurekit.extractors.cnn.devices import computing
from featurekit.extractors.cnn.eight_bits import Activations, round_weights
from featurekit.extractors.cnn.network import Network
from featurekit.extractors.cnn.plain import FromBytes
from featurekit.extractors.cnn.runtime import Compiled

_CONVOLUTIONS = ("Convolution", "GroupConvolution")


def converted(network: Network, crops: np.ndarray) -> openvino.Model:
    """The graph in float32, for any number of crops. From one crop alone, torch would take that number as fixed."""
    example = torch.from_numpy(crops)
    with computing(1), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they say that the graph may be wrong, which is checked
        any_number = [{0: torch.export.Dim.AUTO}]
        program = torch.export.export(FromBytes(network), (example,), dynamic_shapes=any_number, strict=False)
        return openvino.convert_model(program, input=[-1, *example.shape[1:]])


def quantised(graph: openvino.Model, crops: np.ndarray) -> openvino.Model:
    """The graph in eight bits, calibrated on some crops. OpenVINO fuses each rounding into the layer before it.

    The first convolution stays as it is. Rounding its input again would draw false edges into smooth tissue.
    """
    graph = graph.clone()
    convolutions = [node for node in graph.get_ordered_ops() if _is_plain_convolution(node)][1:]
    if not convolutions:
        raise RuntimeError("it has too few convolutions to gain from eight bits")
    activations = {node.input_value(0): Activations() for node in convolutions}
    measure = Compiled(openvino.Model(list(activations), graph.get_parameters()).clone(), "float32")
    for crop in crops:
        for seen, values in zip(activations.values(), measure(crop[None]), strict=True):
            seen.add(values)
    inputs = [activations[node.input_value(0)] for node in convolutions]
    for source, seen in activations.items():
        _round_activations(source, *seen.best_range())
    for convolution, seen in zip(convolutions, inputs):
        _round_weights(convolution, seen)
    graph.validate_nodes_and_infer_types()
    return graph


def _is_plain_convolution(node: openvino.Node) -> bool:
    """In two dimensions, with fixed weights."""
    if node.get_type_name() not in _CONVOLUTIONS:
        return False
    return len(node.get_output_partial_shape(0)) == 4 and node.input_value(1).get_node().get_type_name() == "Constant"


def _round_activations(source: openvino.Output, bottom: np.float32, top: np.float32) -> None:
    """For all that use them, a skip connection and a stage's map too, so that they are stored once and as bytes."""
    users = source.get_target_inputs()
    rounded = operations.fake_quantize(source, bottom, top, bottom, top, levels=256)
    for user in users:
        user.replace_source_output(rounded.output(0))


def _round_weights(convolution: openvino.Node, inputs: Activations) -> None:
    """What the rounding takes from each filter's mean output is added back."""
    integers, scales, lost = round_weights(convolution.input_value(1).get_node().data, inputs)
    restored = operations.multiply(operations.convert(operations.constant(integers), "f32"), scales)
    convolution.input(1).replace_source_output(restored.output(0))
    users = convolution.output(0).get_target_inputs()
    corrected = operations.add(convolution, lost.reshape(1, -1, 1, 1))
    for user in users:
        user.replace_source_output(corrected.output(0))
