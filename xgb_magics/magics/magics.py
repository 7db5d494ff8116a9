"""The magics: each parses its line, calls the API and stores the result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand

from .. import flags
from ..core.errors import DataError, ParameterError, XGBMagicsError, suggestion
from ..core.ranges import HELPERS
from ..options import COLUMN_WORD, COLUMNS, ROWS, data_options
from .body import read_body
from .line import is_name_list, lookup, parse
from .parsers import PARSERS

Method = TypeVar("Method", bound=Callable[..., Any])


def _documented(method: Method) -> Method:
    method.__doc__ = PARSERS[method.__name__].format_help()
    return method


@contextlib.contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except XGBMagicsError as error:
        # IPython leaves the traceback out for exactly this class, and for no subclass.
        raise UsageError(str(error)) from error


@magics_class
class XGBMagics(Magics):
    """The API is imported on first use, so that ``%load_ext`` is instant."""

    @property
    def _variables(self) -> dict[str, Any]:
        assert self.shell is not None
        variables: dict[str, Any] = self.shell.user_ns
        return variables

    @no_var_expand
    @line_magic
    @_documented
    def xgb_spark(self, line: str) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_spark"], line, self._variables)
            if arguments is None:
                return None
            from ..api.session import spark_session

            result = spark_session(**flags.keywords(arguments, "spark"))
        self._store(None if arguments.dry_run else "spark", result)
        self._store(arguments.output, result)
        return result

    @no_var_expand
    @line_magic
    @_documented
    def xgb_check(self, line: str) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_check"], line, self._variables)
            if arguments is None:
                return None
            from ..checking.run import check

            result = check(**flags.keywords(arguments, "check"))
        self._store(arguments.output, result)
        return result

    @no_var_expand
    @line_magic
    @_documented
    def xgb_explain(self, line: str) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_explain"], line, self._variables)
            if arguments is None:
                return None
            from ..api.explain import explain

            options = flags.keywords(arguments, "explain")
            with self._suggesting(arguments.data):
                explanation = explain(lookup(arguments.data, self._variables), **options)
        self._store(arguments.output, explanation)
        return explanation

    @no_var_expand
    @line_cell_magic
    @_documented
    def xgb_train(self, line: str, cell: str | None = None) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_train"], line, self._variables)
            if arguments is None:
                return None
            from ..api.train import train
            from ..training.params.validation import overlay

            params = overlay(self._params(arguments.params), read_body(cell or "", HELPERS | self._variables))
            data = lookup(arguments.data, self._variables)
            options = flags.keywords(arguments, "train")
            options["init_model"] = arguments.init_model and lookup(arguments.init_model, self._variables)
            with self._suggesting(arguments.data):
                run = train(data, params=params, name=arguments.output or "", **self._resolved(options, data))
        self._store(arguments.output, run)
        return None if cell is not None and arguments.output else run

    @no_var_expand
    @line_cell_magic
    @_documented
    def xgb_tune(self, line: str, cell: str | None = None) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_tune"], line, self._variables)
            if arguments is None:
                return None
            from ..api.tune import tune

            # Ours win: with `from random import randint` in the notebook, a range would quietly be one number.
            space = read_body(cell or "", self._variables | HELPERS)
            data = lookup(arguments.data, self._variables)
            options = self._resolved(flags.keywords(arguments, "tune"), data)
            with self._suggesting(arguments.data):
                search = tune(
                    data, space=space, params=self._params(arguments.params), name=arguments.output or "", **options
                )
        self._store(arguments.output, search)
        return None if cell is not None and arguments.output else search

    @no_var_expand
    @line_magic
    @_documented
    def xgb_predict(self, line: str) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_predict"], line, self._variables)
            if arguments is None:
                return None
            from ..api.predict import predict

            model, data = (lookup(word, self._variables) for word in (arguments.model, arguments.data))
            with self._suggesting(arguments.data):
                scored = predict(model, data, **flags.keywords(arguments, "predict"))
        self._store(arguments.output, scored)
        return scored

    @no_var_expand
    @line_magic
    @_documented
    def xgb_runs(self, line: str) -> Any:
        with _one_line_errors():
            arguments = parse(PARSERS["xgb_runs"], line, self._variables)
            if arguments is None:
                return None
            from ..api.runs import runs

            chosen = (lookup(word, self._variables) for word in arguments.runs)
            compared = runs(*chosen, **flags.keywords(arguments, "runs"))
        self._store(arguments.output, compared)
        return compared

    def _params(self, word: str | None) -> Mapping[str, Any]:
        params = {} if word is None else lookup(word, self._variables)
        if not isinstance(params, Mapping):
            raise ParameterError(f"--params takes a variable that holds a dict, which {word!r} is not.")
        return params

    def _resolved(self, options: dict[str, Any], data: Any) -> dict[str, Any]:
        """Words that name variables, as their values. A column of the data comes before a list or a number."""
        from ..data.sources import is_frame

        columns = {str(column) for column in data.columns} if is_frame(data) else set()
        given = [option for option in data_options() if option.name in options]
        for name in (option.name for option in given if option.kind is COLUMNS):
            values = [word if word in columns else self._variables.get(word) for word in options[name]]
            lists = [list(v) if is_name_list(v) else [word] for word, v in zip(options[name], values, strict=True)]  # type: ignore[arg-type]
            options[name] = [column for names in lists for column in names]
        for name in (option.name for option in given if option.kind is COLUMN_WORD):
            # Only where the columns are known: in a file, the word may be a column's name too.
            if columns and options[name] not in columns and is_name_list(listed := self._variables.get(options[name])):
                options[name] = listed
        for name in (option.name for option in given if option.kind is ROWS):
            word, value = options[name], lookup(options[name], self._variables)
            if word in columns and is_frame(value):
                raise ParameterError(f"--{name} {word} names both a column and a DataFrame. Rename the variable.")
            if word not in columns:
                options[name] = value
        return options

    @contextlib.contextmanager
    def _suggesting(self, word: str) -> Iterator[None]:
        """Only here is it known that a name which is no table or path may be a misspelt variable."""
        from ..data.files import NotFound
        from ..data.sources import is_frame

        try:
            yield
        except NotFound as error:
            near = suggestion(word, [name for name, value in self._variables.items() if is_frame(value)])
            if not near or word in self._variables:
                raise
            raise DataError(f"There is no DataFrame, table or path named {word!r}.{near}") from error

    def _store(self, name: str | None, value: object) -> None:
        if name is not None:
            self._variables[name] = value
