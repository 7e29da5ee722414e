"""The process that a runtime lives in, so that its crash or hang is a finding and not the end of graphferry.

It may run in another interpreter than graphferry: Python 3.9, with NumPy 1.x and one framework. So these modules
import nothing else, but for `graphferry.ir.errors` and `graphferry.executor.devices`, which keep to the same rule.
A session is a class with `runtime`, `inputs`, `outputs` and `run`. `serve.py` has the requests, `wire.py` their form.
"""
