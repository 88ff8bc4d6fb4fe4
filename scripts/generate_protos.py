"""Regenerate dtrain/proto/ from protos/. Needs the `dev` extra."""

import os
import sys
from pathlib import Path

from grpc_tools import protoc

if __name__ == "__main__":
    os.chdir(Path(__file__).parent.parent)
    files = sorted(f"dtrain/proto/{path.name}" for path in Path("protos").glob("*.proto"))
    options = ["-Idtrain/proto=protos", "--python_out=.", "--pyi_out=."]
    sys.exit(protoc.main(["protoc", *options, *files]))
