"""Models that are compiled already, by Vela or by us: their memory is what the file asks for."""
