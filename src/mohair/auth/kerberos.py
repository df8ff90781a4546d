"""Kerberos through the system's GSSAPI library, which needs no compiler to install. Calls here may block.

The library finds the caller's ticket as every other program does: in KRB5CCNAME's cache, or by logging in
with KRB5_CLIENT_KTNAME's keytab, and again whenever that ticket runs out.
"""

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_void_p

from mohair.model.errors import AuthenticationError, ProtocolError

_LIBRARY = "libgssapi_krb5.dylib" if sys.platform == "darwin" else "libgssapi_krb5.so.2"
_FLAGS = 2 | 8 | 16 | 32  # Mutual proof, sequence, privacy and integrity.
_CONTINUE_NEEDED = 1
_INITIATE = 1
_MAJOR, _MINOR = 1, 2


class _Buffer(ctypes.Structure):
    _fields_ = (("length", c_size_t), ("value", c_void_p))


class _Input(ctypes.Structure):
    _fields_ = (("length", c_size_t), ("value", c_char_p))


_IN, _OUT = POINTER(_Input), POINTER(_Buffer)
_HANDLE_REF, _UINT_REF, _INT_REF = POINTER(c_void_p), POINTER(c_uint32), POINTER(c_int)
# Each function's arguments, after the minor status that all take first (RFC 2744). ctypes passes a value by
# reference where its type here is a pointer.
_ARGTYPES: dict[str, tuple[type, ...]] = {
    "acquire_cred": (c_void_p, c_uint32, c_void_p, c_int, _HANDLE_REF, _HANDLE_REF, _UINT_REF),
    "inquire_cred": (c_void_p, _HANDLE_REF, _UINT_REF, _INT_REF, _HANDLE_REF),
    "import_name": (_IN, c_void_p, _HANDLE_REF),
    "display_name": (c_void_p, _OUT, _HANDLE_REF),
    "display_status": (c_uint32, c_int, c_void_p, _UINT_REF, _OUT),
    "init_sec_context": (
        *(c_void_p, _HANDLE_REF, c_void_p, c_void_p, c_uint32, c_uint32, c_void_p, _IN),
        *(_HANDLE_REF, _OUT, _UINT_REF, _UINT_REF),
    ),
    "wrap": (c_void_p, c_int, c_uint32, _IN, _INT_REF, _OUT),
    "unwrap": (c_void_p, _IN, _OUT, _INT_REF, _UINT_REF),
    "delete_sec_context": (_HANDLE_REF, _OUT),
    "release_buffer": (_OUT,),
    "release_cred": (_HANDLE_REF,),
    "release_name": (_HANDLE_REF,),
}


class _GssError(Exception):
    """A call failed. The message is the library's."""


def own_principal() -> str:
    """The principal of the caller's ticket."""
    with _explained("Kerberos does not know who you are"):
        credential, name, text = c_void_p(), c_void_p(), _Buffer()
        _call("acquire_cred", None, 0, None, _INITIATE, credential, None, None)
        try:
            _call("inquire_cred", credential, name, None, None, None)
            _call("display_name", name, text, None)
            return _take(text).decode(errors="replace")
        finally:
            _release("release_name", name)
            _release("release_cred", credential)


class GssContext:
    """A `wire.login.SecurityContext`. `service` is a principal, or if `by_host` is `name@host`."""

    def __init__(self, service: str, by_host: bool = False) -> None:
        self.established = False
        self.private = False
        self._service = service
        self._name, self._handle = c_void_p(), c_void_p()
        kind = c_void_p.in_dll(_library(), "GSS_C_NT_HOSTBASED_SERVICE") if by_host else None
        with _explained(f"{service!r} is not a Kerberos name"):
            _call("import_name", _input(service.encode()), kind, self._name)
        weakref.finalize(self, _release, "release_name", self._name).atexit = False
        weakref.finalize(self, _release, "delete_sec_context", self._handle, None).atexit = False

    def step(self, token: bytes) -> bytes:
        out = _Buffer()
        whom = (None, self._handle, self._name, None)
        with _explained(f"cannot get a Kerberos ticket for {self._service}"):
            status = _call("init_sec_context", *whom, _FLAGS, 0, None, _input(token), None, out, None, None)
        self.established = not status & _CONTINUE_NEEDED
        return _take(out)

    def wrap(self, data: bytes) -> bytes:
        out = _Buffer()
        with _explained(f"the Kerberos session with {self._service} has ended"):
            _call("wrap", self._handle, int(self.private), 0, _input(data), None, out)
        return _take(out)

    def unwrap(self, data: bytes) -> bytes:
        out, was_private = _Buffer(), c_int()
        try:
            out_of_order = _call("unwrap", self._handle, _input(data), out, was_private, None)
        except _GssError as error:
            raise ProtocolError(f"a message was changed on its way ({error})") from None
        clear = _take(out)
        if out_of_order or (self.private and not was_private):
            raise ProtocolError("a message came out of order, or without its encryption")
        return clear


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        raise AuthenticationError(
            f"this cluster uses Kerberos, and {_LIBRARY} is not installed; "
            "it comes with the package libgssapi-krb5-2 (Debian, Ubuntu) or krb5-libs (Red Hat)"
        ) from None


@functools.cache
def _function(name: str) -> Callable[..., int]:
    function = _library()[f"gss_{name}"]
    function.argtypes, function.restype = (_UINT_REF, *_ARGTYPES[name]), c_uint32
    return function


def _call(name: str, *arguments: object) -> int:
    """Call a function and raise if it fails. The status that it returns has only supplementary bits."""
    minor = c_uint32()
    major = _function(name)(minor, *arguments)
    if major >> 16:
        raise _GssError((_status(minor.value, _MINOR) if minor.value else "") or _status(major, _MAJOR))
    return major


def _release(name: str, handle: c_void_p, *more: None) -> None:
    if handle:
        _function(name)(c_uint32(), handle, *more)


def _status(code: int, kind: int) -> str:
    text = _Buffer()
    _function("display_status")(c_uint32(), code, kind, None, c_uint32(), text)
    return _take(text).decode(errors="replace").removeprefix("Success")


def _input(data: bytes) -> _Input:
    return _Input(len(data), data)


def _take(buffer: _Buffer) -> bytes:
    """Copy a buffer that the library has filled, and free it."""
    data = ctypes.string_at(buffer.value, buffer.length) if buffer.value else b""
    _function("release_buffer")(c_uint32(), buffer)
    return data


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except _GssError as error:
        raise AuthenticationError(f"{what}: {error}; {_advice(str(error).lower())}") from None


def _advice(why: str) -> str:
    if "not found in kerberos database" in why and why.startswith("server"):
        return "check the principal in the cluster's settings, and the realms in krb5.conf"
    if "kdc" in why or "realm" in why:
        return f"check {os.environ.get('KRB5_CONFIG', '/etc/krb5.conf')}, and that its KDC can be reached"
    if "skew" in why:
        return "set this machine's clock"
    if keytab := os.environ.get("KRB5_CLIENT_KTNAME"):
        return f"check the keytab with `klist -k {keytab}`, or run kinit"
    return "run kinit, or set KRB5_CLIENT_KTNAME to a keytab"
