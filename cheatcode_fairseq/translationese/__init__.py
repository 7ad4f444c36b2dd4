"""Measures how much machine translation detectors rely on entities (Chen and Toral 2025)."""
