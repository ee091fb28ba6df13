"""Compile every proto in protos/gpuloom/v1 to the committed stubs in libs/client/gpuloom/v1."""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
PACKAGE = Path("gpuloom/v1")
STUBS = ROOT / "libs/client" / PACKAGE
INIT = '"""Generated gRPC stubs. Edit protos/gpuloom/v1 and run tools/generate_stubs.py."""\n'


def read_stubs(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.py*")}


def compile_protos() -> dict[str, str]:
    """Return the text of each stub by file name."""
    scripts = Path(sysconfig.get_path("scripts"))
    protos = sorted((PROTOS / PACKAGE).glob("*.proto"))
    services = [path for path in protos if "\nservice " in path.read_text(encoding="utf-8")]
    with tempfile.TemporaryDirectory() as out:
        for sources, generator, plugin in (
            (protos, "python", "mypy"),
            (services, "grpc_python", "mypy_grpc"),
        ):
            command = [
                *(sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTOS}"),
                f"--plugin=protoc-gen-{plugin}={scripts / f'protoc-gen-{plugin}'}",
                f"--{generator}_out={out}",
                f"--{plugin}_out=quiet:{out}",
                *map(str, sources),
            ]
            if subprocess.run(command, check=False).returncode:
                sys.exit("protoc failed; the stubs were left as they were")
        return {"__init__.py": INIT, **read_stubs(Path(out) / PACKAGE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the stubs are stale")
    check = parser.parse_args().check

    wanted, present = compile_protos(), read_stubs(STUBS)
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"stubs differ from the protos: {', '.join(stale)}; run `python tools/generate_stubs.py`")
    for name in stale:
        if name in wanted:
            STUBS.mkdir(parents=True, exist_ok=True)
            (STUBS / name).write_text(wanted[name], encoding="utf-8")
        else:
            (STUBS / name).unlink()


if __name__ == "__main__":
    main()
