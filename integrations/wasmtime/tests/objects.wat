;; Loops that keep objects, and read invariant fields of them, while the collector runs.
(module
  (type $node (struct (field $value (mut i64)) (field $next (ref null $node))))
  (type $longs (array (mut i64)))
  (import "host" "collect" (func $collect))

  ;; Builds a list of 1 to n among garbage, and sums it in a field. Returns n * (n + 1) / 2.
  (func (export "list") (param $n i64) (result i64)
    (local $list (ref null $node)) (local $sum (ref $node))
    (local.set $sum (struct.new_default $node))
    (loop $build
      (drop (array.new_default $longs (i32.const 100)))
      (local.set $list (struct.new $node (local.get $n) (local.get $list)))
      (if (i64.eqz (i64.and (local.get $n) (i64.const 63))) (then (call $collect)))
      (br_if $build (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (loop $walk
      (struct.set $node $value (local.get $sum)
        (i64.add
          (struct.get $node $value (local.get $sum))
          (struct.get $node $value (local.get $list))))
      (if (i64.eqz (i64.and (struct.get $node $value (local.get $list)) (i64.const 63)))
        (then (call $collect)))
      (br_if $walk
        (i32.eqz (ref.is_null (local.tee $list (struct.get $node $next (local.get $list)))))))
    (struct.get $node $value (local.get $sum)))

  ;; Sets a[i] = a[i - 1] + i * step.value, with a step of 1. Returns n * (n + 1) / 2.
  (func (export "array") (param $n i64) (result i64)
    (local $a (ref $longs)) (local $step (ref $node)) (local $i i32)
    (drop (array.new_default $longs (i32.const 100)))
    (local.set $a (array.new_default $longs (i32.add (i32.wrap_i64 (local.get $n)) (i32.const 1))))
    (local.set $step (struct.new $node (i64.const 1) (ref.null $node)))
    (local.set $i (i32.const 1))
    (loop $again
      (if (i32.eqz (i32.and (local.get $i) (i32.const 63)))
        (then (call $collect) (drop (array.new $longs (i64.const -1) (i32.const 2000)))))
      (array.set $longs (local.get $a) (local.get $i)
        (i64.add
          (array.get $longs (local.get $a) (i32.sub (local.get $i) (i32.const 1)))
          (i64.mul (i64.extend_i32_u (local.get $i)) (struct.get $node $value (local.get $step)))))
      (br_if $again
        (i32.lt_u
          (local.tee $i (i32.add (local.get $i) (i32.const 1)))
          (array.len (local.get $a)))))
    (array.get $longs (local.get $a) (i32.wrap_i64 (local.get $n)))))
