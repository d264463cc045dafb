"""How well what a system writes reads, by measures that no system is trained on."""
