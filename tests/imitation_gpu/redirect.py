"""Making CuPy's compiled modules call Python functions of ours.

Cython modules call one another through tables of function pointers, in which each entry is named by its C
signature. We compile a small C function of that signature for each of ours, and put it in the table.
ctypes callbacks would not do, since they swallow exceptions.
"""

import ctypes
import re
import sysconfig

from .compiler import build

_python = ctypes.PyDLL(None)
_python.PyCapsule_GetName.restype = ctypes.c_char_p
_python.PyCapsule_GetName.argtypes = [ctypes.py_object]
_python.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]


def redirect(module, replacements):
    """Replace each function of `module` for which the class `replacements` has one, for C and for Python."""
    capsules = {name: capsule for name, capsule in module.__pyx_capi__.items() if name in vars(replacements)}
    forwarders = [
        _forwarder(name, _python.PyCapsule_GetName(capsule).decode()) for name, capsule in capsules.items()
    ]
    source = "\n".join(["#include <Python.h>", 'extern "C" {', *forwarders, "}"])
    library = ctypes.PyDLL(build(source, f"-I{sysconfig.get_path('include')}"))
    for name, capsule in capsules.items():
        function = getattr(replacements, name)
        # CuPy still frees memory while Python shuts down, so the function must outlive its class.
        _python.Py_IncRef(ctypes.py_object(function))
        ctypes.c_void_p.in_dll(library, f"python_{name}").value = id(function)
        _python.PyCapsule_SetPointer(capsule, ctypes.cast(library[f"forward_{name}"], ctypes.c_void_p))
        setattr(module, name, function)


def _forwarder(name, signature):
    """C source that passes its arguments to `python_<name>`: pointers as objects, the rest as integers."""
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    # Cython appends parameters of its own.
    types = [kind for kind in parameters.split(", ") if "__pyx" not in kind and kind != "void"]
    declared = ", ".join(f"{kind} a{i}" for i, kind in enumerate(types))
    formats = "".join("O" if "*" in kind else "L" for kind in types)
    passed = "".join(f", a{i}" if "*" in kind else f", (long long)a{i}" for i, kind in enumerate(types))
    call = f'PyObject_CallFunction(python_{name}, "({formats})"{passed})'
    if "*" in result:
        return f"PyObject* python_{name}; void* forward_{name}({declared}) {{ return {call}; }}"
    on_error = -1 if result == "int" else 0  # what makes Cython look for an exception
    return f"""PyObject* python_{name}; {result} forward_{name}({declared}) {{
        PyObject* returned = {call};
        if (!returned) return {on_error};
        long long number = PyLong_AsLongLong(returned);
        Py_DECREF(returned);
        return number;
    }}"""
