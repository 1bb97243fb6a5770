"""A throwaway certificate authority."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    def __init__(self, folder, name="ca", parent=None):
        self.folder = Path(folder)
        self._key, self._name = ec.generate_private_key(ec.SECP256R1()), _name(name)
        builder = (parent or self)._builder(self._name, self._key)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        self.certificate, _ = (parent or self)._write(name, builder, self._key)

    def issue(self, name, organization=None):
        """The files of a certificate and its key, good for a client or a server on loopback."""
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        builder = self._builder(_name(name, organization), key)
        return self._write(
            name, builder.add_extension(x509.SubjectAlternativeName(hosts), False), key
        )

    def _builder(self, subject, key):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        serial = x509.random_serial_number()
        return x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - day, now + day
        )

    def _write(self, name, builder, key):
        pem = serialization.Encoding.PEM
        files = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        files[0].write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        form = serialization.PrivateFormat.TraditionalOpenSSL
        files[1].write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
        return files


def _name(common, organization=None):
    parts = {NameOID.COMMON_NAME: common, NameOID.ORGANIZATION_NAME: organization}
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in parts.items() if text])
