// The state of a gated recurrent unit as named ops: z = sigmoid(a), and (1 - z) * tanh(b) + z * h. The gate has two users.
// `--script=transforms/elementwise.mlir` makes one op of them, which computes the gate once.
!t = tensor<256x512xf32>

func.func @main(%a: !t, %b: !t, %h: !t) -> !t {
  %ones = arith.constant dense<1.0> : !t
  %empty = tensor.empty() : !t
  %negated = linalg.elementwise <negf> ins(%a : !t) outs(%empty : !t) -> !t
  %power = linalg.elementwise <exp> ins(%negated : !t) outs(%empty : !t) -> !t
  %divisor = linalg.elementwise <add> ins(%power, %ones : !t, !t) outs(%empty : !t) -> !t
  %gate = linalg.elementwise <div> ins(%ones, %divisor : !t, !t) outs(%empty : !t) -> !t
  %rest = linalg.elementwise <sub> ins(%ones, %gate : !t, !t) outs(%empty : !t) -> !t
  %candidate = linalg.elementwise <tanh> ins(%b : !t) outs(%empty : !t) -> !t
  %new = linalg.elementwise <mul> ins(%rest, %candidate : !t, !t) outs(%empty : !t) -> !t
  %old = linalg.elementwise <mul> ins(%gate, %h : !t, !t) outs(%empty : !t) -> !t
  %y = linalg.elementwise <add> ins(%new, %old : !t, !t) outs(%empty : !t) -> !t
  return %y : !t
}
