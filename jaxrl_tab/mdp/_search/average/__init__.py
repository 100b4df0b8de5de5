"""The long-run average reward, on chains with any periods and any number of recurrent classes."""
