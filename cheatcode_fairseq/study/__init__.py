"""Raw parallel text -> subwords -> baseline -> cheating -> a translation for each rung."""
