"""Lower precision: float16, int8 and int4. Only `options` and `arithmetic` load when none is asked for."""
