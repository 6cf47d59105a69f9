"""A `qt` module that follows PythonQt's rules, made of proxies over PySide6."""

import enum
import inspect
import sys
import traceback
import types

import numpy as np
import shiboken6
from PySide6 import QtCore, QtGui, QtWidgets

from Testing.SlicerHost.checked_names import require_checked
from Testing.support.slicer_user import swallowed


class Flag(int):
    """Enums are integers in PythonQt. This one remembers its PySide value for the way back."""

    def __new__(cls, member):
        self = super().__new__(cls, member.value)
        self.member = member
        return self

    def __or__(self, other):
        return Flag(self.member | type(self.member)(int(other)))


def wrap(value):
    if isinstance(value, enum.Enum):
        return Flag(value)
    if isinstance(value, list | tuple):
        return tuple(map(wrap, value))
    if isinstance(value, type) and issubclass(value, shiboken6.Shiboken.Object):
        return Class(value)
    if isinstance(value, type) and issubclass(value, enum.Enum):
        raise AttributeError(f"Qt 5 has no scoped enum {value.__name__}: use the short spelling")
    return Instance(value) if isinstance(value, shiboken6.Shiboken.Object) else value


def unwrap(value):
    if isinstance(value, Instance | Class):
        return value.target
    if isinstance(value, Flag):
        return value.member
    if isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"Give Qt plain Python values, not {type(value)}")
    return [unwrap(item) for item in value] if isinstance(value, list | tuple) else value


def _member(target, name):
    if name.startswith("_"):
        raise AttributeError(name)
    value = getattr(target, name)
    require_checked(target if isinstance(target, type) else type(target), name)
    if callable(value) and not isinstance(value, type):
        return lambda *arguments: wrap(value(*map(unwrap, arguments)))  # No keyword arguments.
    return wrap(value)


def _argument_count(slot, offered):
    """PythonQt passes a function as many arguments as it names, defaults included, and any other callable all."""
    if not inspect.isfunction(slot) and not inspect.ismethod(slot):
        return offered
    parameters = inspect.signature(slot).parameters.values()
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return offered
    return min(offered, sum(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in parameters))


class Instance:
    """A Qt object. Properties are attributes, other members are calls, and nothing else can be set."""

    def __init__(self, target):
        self.__dict__["target"] = target

    def __eq__(self, other):
        return isinstance(other, Instance) and self.target == other.target

    def __hash__(self):
        return id(self.target)

    def _is_property(self, name):
        if name == "singleShot":  # PythonQt hides it behind the static method.
            return False
        return isinstance(self.target, QtCore.QObject) and self.target.metaObject().indexOfProperty(name) >= 0

    def __getattr__(self, name):
        name = {"name": "objectName"}.get(name, name) if isinstance(self.target, QtCore.QObject) else name
        if self._is_property(name):
            require_checked(type(self.target), name)
            getter = getattr(self.target, name, None)
            return wrap(getter() if callable(getter) else self.target.property(name))
        if name.startswith("is") and self._is_property(name[2:3].lower() + name[3:]):
            raise AttributeError(f"{name}() is the getter of a property: read the property")
        if isinstance(getattr(self.target, name), QtCore.SignalInstance):
            raise AttributeError(f"Connect {name} by its signature: by name, PythonQt may pick another overload")
        return _member(self.target, name)

    def __setattr__(self, name, value):
        if not self._is_property(name) or not self.target.setProperty(name, unwrap(value)):
            raise AttributeError(f"Cannot set the property {name} of {type(self.target).__name__} to {value!r}")
        require_checked(type(self.target), name)

    def className(self):
        return self.target.metaObject().className()

    def _signal(self, signature):
        wanted = QtCore.QMetaObject.normalizedSignature(signature).data().decode()
        # Stand-ins list the signatures whose C++ types PySide cannot spell.
        if wanted not in getattr(self.target, "_signatures", ()) and self.target.metaObject().indexOfSignal(wanted) < 0:
            raise AttributeError(f"{self.className()} has no signal {signature}")
        require_checked(type(self.target), wanted)
        name, arguments = wanted.rstrip(")").split("(")
        return getattr(self.target, name), len(arguments.split(",")) if arguments else 0

    def connect(self, signature, slot):
        signal, offered = self._signal(signature)
        count = _argument_count(slot, offered)

        def call(*arguments):
            try:
                slot(*map(wrap, arguments))
            except Exception as error:
                swallowed.append(error)
                traceback.print_exc()

        relays = (lambda: call(), lambda a: call(a), lambda a, b: call(a, b), lambda a, b, c: call(a, b, c))
        vars(self.target).setdefault("_links", []).append((signature, slot, signal.connect(relays[count])))
        return True

    def disconnect(self, signature, slot=None):
        self._signal(signature)
        links = vars(self.target).get("_links", [])
        for link in [link for link in links if link[0] == signature and slot in (None, link[1])]:
            QtCore.QObject.disconnect(link[2])
            links.remove(link)
        return True


class Class:
    """A Qt class or namespace: it can be called, and has static members and enums."""

    def __init__(self, target):
        self.target = target

    def __call__(self, *arguments):
        return wrap(self.target(*map(unwrap, arguments)))

    def __instancecheck__(self, value):
        return isinstance(unwrap(value), self.target)

    def __getattr__(self, name):
        return _member(self.target, name)


def install(**replacements):
    """Make `import qt` work. `replacements` are classes that take the place of PySide's."""

    def find(name):
        for home in (types.SimpleNamespace(**replacements), QtWidgets, QtGui, QtCore):
            if name.startswith("Q") and hasattr(home, name):
                return Class(getattr(home, name))
        raise AttributeError(f"module 'qt' has no attribute {name!r}")

    sys.modules["qt"] = types.ModuleType("qt")
    sys.modules["qt"].__getattr__ = find
