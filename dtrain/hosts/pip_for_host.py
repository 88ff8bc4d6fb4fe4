"""Runs pip with another machine's environment markers: PYTHON_VERSION MACHINE PIP_ARGUMENT...

pip's --python-version and --platform choose wheels, but it evaluates markers for the interpreter
that runs it, through the `platform` module. No option changes that.
"""

import platform
import runpy
import sys

if __name__ == "__main__":
    version, machine = sys.argv.pop(1), sys.argv.pop(1)
    vars(platform).update(
        python_version=lambda: version,
        python_version_tuple=lambda: tuple(version.split(".")),
        machine=lambda: machine,
    )
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
