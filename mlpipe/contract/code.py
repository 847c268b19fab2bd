"""The Python code that a contract names. Its source is read once, and travels to workers and into models as text."""

import ast
import builtins
import hashlib
import linecache
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from mlpipe.errors import MlpipeError, UserCodeError

MODULE_PREFIX = "mlpipe_user_"
_PACKAGE = str(Path(__file__).parent.parent)
_importing = threading.RLock()


@dataclass(frozen=True)
class Code:
    reference: str
    """FILE.py:NAME or package.module:NAME."""
    folder: str
    """The contract's."""
    files: dict[str, str]
    """By module name, the source of the file and of the files beside it that it imports. Empty for installed code."""

    @property
    def place(self) -> str:
        return self.reference.rpartition(":")[0]

    @property
    def name(self) -> str:
        return self.reference.rpartition(":")[2]

    @property
    def is_file(self) -> bool:
        return self.place.endswith(".py")

    @property
    def imports(self) -> set[str]:
        """The installed top-level packages that it needs."""
        if not self.is_file:
            return {self.place.partition(".")[0]}
        return {name for source in self.files.values() for name in _imported(source)} - set(self.files)

    @property
    def definition(self) -> str:
        """A digest that stays the same when only comments change, or functions and classes that NAME never reaches."""
        main, used = Path(self.place).stem, {self.name}
        statements = ast.parse(self.files.get(main, "")).body
        reached: list[ast.stmt] = []
        while more := [each for each in statements if each not in reached and not _is_unused(each, used)]:
            reached += more
            used |= {node.id for each in more for node in ast.walk(each) if isinstance(node, ast.Name)}
        others = [source for name, source in self.files.items() if name != main]
        return _digest(self.reference, [ast.unparse(each) for each in statements if each in reached], others)

    def module(self) -> ModuleType:
        with self.running():
            return self._load(Path(self.place).stem) if self.is_file else import_module(self.place)

    def function(self) -> Any:
        module = self.module()
        with self.running():
            return getattr(module, self.name)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Turns any failure into one with the user's own traceback, which any process can show."""
        try:
            yield
        except (UserCodeError, MlpipeError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            theirs = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
            told = "".join(traceback.format_exception_only(error)).strip()
            lines = "".join(traceback.format_list(theirs)).rstrip()
            raise UserCodeError(f"{self.reference} raised {told}" + f"\nTraceback:\n{lines}" * bool(lines)) from None

    def _load(self, name: str) -> ModuleType:
        """Under a name made from the content, so that a champion's code and today's can be loaded side by side."""
        unique = f"{MODULE_PREFIX}{_digest(self.files)}_{name}"
        with _importing:
            if unique in sys.modules:
                return sys.modules[unique]
            source, path = self.files[name], str(Path(self.folder, self.place).with_name(f"{name}.py"))
            module = sys.modules[unique] = ModuleType(unique)
            vars(module).update(__file__=path, __builtins__=vars(builtins) | {"__import__": self._import})
            linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
            try:
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[unique]
                raise
            return module

    def _import(self, name: str, *arguments: Any, **options: Any) -> ModuleType:
        return self._load(name) if name in self.files else builtins.__import__(name, *arguments, **options)


def read_code(reference: str, folder: Path) -> Code:
    """Runs nothing. A file that cannot be read is left out, as scoring does without it."""
    code = Code(reference, str(folder), {})
    path = folder / code.place
    waiting = [path.stem] if code.is_file else []
    while waiting:
        if (name := waiting.pop()) not in code.files:
            with suppress(OSError, SyntaxError, ValueError):
                code.files[name] = decode_source(path.with_name(f"{name}.py").read_bytes())
                waiting += sorted(_imported(code.files[name]))
    return code


def _imported(source: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(source)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


def _is_unused(statement: ast.stmt, used: set[str]) -> bool:
    is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    return is_definition and not statement.decorator_list and statement.name not in used  # type: ignore[attr-defined]


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
