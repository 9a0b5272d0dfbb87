"""The text and the LaTeX of a Certificate."""

import pickle

import pytest
from duality.catalogue import create_certificates

import convexsvm as cs


@pytest.fixture(scope="module")
def certificates():
    return create_certificates()


def test_latex_has_the_verdict_and_every_formula(certificates):
    certificate = certificates["svm"]
    latex = certificate.latex(width=120)
    assert latex == certificate.text("latex", 120)
    assert rf"\textbf{{{certificate.verdict.capitalize()}}}" in latex
    assert all(check.format_formula("latex") in latex for check in certificate.checks)
    assert latex.count(r"\checkmark") == len(certificate.checks) - len(certificate.failed)


@pytest.mark.parametrize("style", ["unicode", "ascii"])
def test_text_fits_its_width(certificates, style):
    for certificate in certificates.values():
        assert max(map(len, certificate.text(style, 60).splitlines())) <= 60


def test_unpickled_certificate_is_typeset(certificates):
    certificate = certificates["svm"]
    assert pickle.loads(pickle.dumps(certificate)).latex() == certificate.latex()


def test_unknown_style_raises(certificates):
    with pytest.raises(cs.InputError, match="style must be one of"):
        certificates["unbounded"].text("html")
