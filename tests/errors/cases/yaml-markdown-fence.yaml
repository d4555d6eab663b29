```yaml
inputs: {x: float32}
```
