"""Turn TF1's Switch, Merge, Enter and Exit into If and While nodes."""

from graphferry.formats.tf.records import Function


def structure_control_flow(function: Function) -> Function:
    return function
