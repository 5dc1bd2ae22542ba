"""Lifts real defects off their images, reshapes them and sets them onto good images."""
