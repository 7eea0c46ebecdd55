#!/usr/bin/env bash
# Runs the C# example under Mono. Then installs the last commit with pip, from its git URL and as a
# repaired wheel, each in a fresh virtual environment, and runs the manual's samples on real models.
# It builds the library again, so it is slow without ccache. Needs mono-mcs and the network.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

command -v mcs >/dev/null || fail "Mono is missing. Run: cmake/install-packages.sh mono"
make_model
cd "$work"
cmake --install "$build" --component library --prefix prefix >/dev/null
mcs -warnaserror "$checkout/examples/csharp/GameLoop.cs" -out:GameLoop.exe
orders env LD_LIBRARY_PATH="$(dirname "$(find "$work/prefix" -name libdrywood.a)")" mono GameLoop.exe

# These give the commands of the given build, so that ccache has their results.
CXX=$(setting CMAKE_CXX_COMPILER)
export CXX CCACHE_BASEDIR=$work TMPDIR=$work
same=(-C build-dir=build -C "cmake.define.DRYWOOD_WERROR=$(setting DRYWOOD_WERROR)")
url=git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)
cat >order.py <<'END'
import sys
from typing import TYPE_CHECKING, Literal

import drywood
from pydantic import BaseModel, Field


class Order(BaseModel):
    wood: Literal["oak", "pine", "birch"]
    logs: int = Field(ge=1, le=99)


engine = drywood.Engine(sys.argv[1])
reply = engine.chat("Write this order as JSON: 3 oak logs", response_format=Order, temperature=0)
print(reply.parsed.model_dump_json())
if TYPE_CHECKING:  # With --strict, mypy fails if it does not need this comment.
    reply.parsed.weight  # type: ignore[attr-defined]
    untyped = engine.chat("Hello").parsed
END

python3 -m venv from-git
from-git/bin/pip install --quiet --no-compile "${same[@]}" "$url"
orders from-git/bin/python order.py
from-git/bin/drywood --version

from-git/bin/pip install --quiet --no-compile auditwheel patchelf mypy
from-git/bin/mypy --strict order.py
from-git/bin/pip wheel --quiet --no-deps -w dist "${same[@]}" "$url"
PATH=$work/from-git/bin:$PATH auditwheel repair dist/drywood-*-py3-none-*.whl 2>log || fail "$(<log)"
wheel=$(echo wheelhouse/*.whl)
from-git/bin/auditwheel show "$wheel" | tr '\n' ' ' | grep -oE 'platform +tag: +"manylinux[^"]+"'
echo "$wheel has $(wc -c <"$wheel") bytes"

python3 -m venv from-wheel
from-wheel/bin/pip install --quiet --no-compile --only-binary :all: "$wheel"
orders from-wheel/bin/python order.py
from-wheel/bin/drywood run model.dw "Name a tree." --max-tokens 8
DRYWOOD_CACHE=$work/cache from-wheel/bin/python "$checkout/tests/docs/pages.py" "$checkout/docs/python.md"
