;; Each export loops as often as it is told and returns a checksum. The shapes invite hoisting,
;; promotion, unswitching and versioning, any of which could lose an epoch poll or miscount fuel.
(module
  (type $cell (struct (field $value (mut i64))))
  (memory 1)
  (global $total (mut i64) (i64.const 1))
  (global $mode (mut i32) (i32.const 1))

  (func (export "empty") (param $n i64) (result i64)
    (loop $again
      (br_if $again (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (local.get $n))

  (func (export "global") (param $n i64) (result i64) (local $i i64)
    (block $done
      (loop $again
        (br_if $done (i64.ge_u (local.get $i) (local.get $n)))
        (global.set $total (i64.add (global.get $total) (local.get $i)))
        (local.set $i (i64.add (local.get $i) (i64.const 1)))
        (br $again)))
    (global.get $total))

  (func (export "counter in memory") (param $n i64) (result i64)
    (loop $again
      (i64.store (i32.const 8) (i64.add (i64.load (i32.const 8)) (i64.load (i32.const 0))))
      (i64.store (i32.const 0) (i64.add (i64.load (i32.const 0)) (i64.const 1)))
      (br_if $again (i64.lt_u (i64.load (i32.const 0)) (local.get $n))))
    (i64.load (i32.const 8)))

  (func (export "nested") (param $n i64) (result i64) (local $p i32)
    (loop $outer
      (local.set $p (i32.const 0))
      (loop $inner
        (i64.store offset=1024 (local.get $p) (i64.add (i64.load (local.get $p)) (local.get $n)))
        (i64.store (i32.const 4096)
          (i64.add (i64.load (i32.const 4096)) (i64.load offset=1024 (local.get $p))))
        (br_if $inner
          (i32.lt_u (local.tee $p (i32.add (local.get $p) (i32.const 8))) (i32.const 512))))
      (br_if $outer (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (i64.load (i32.const 4096)))

  (func (export "invariant branches") (param $n i64) (result i64) (local $sum i64)
    (loop $again
      (block $next
        (block $xor
          (block $add (br_table $xor $add $next (global.get $mode)))
          (local.set $sum (i64.add (local.get $sum) (local.get $n)))
          (br_if $next (i32.load (i32.const 16))))
        (local.set $sum (i64.xor (local.get $sum) (global.get $total))))
      (br_if $again (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (local.get $sum))

  (func $triple (param i64) (result i64) (i64.mul (local.get 0) (i64.const 3)))

  (func (export "rare call") (param $n i64) (result i64)
    (loop $again
      (if (i64.eq (local.get $n) (i64.const 7))
        (then (global.set $total (call $triple (global.get $total)))))
      (global.set $total (i64.add (global.get $total) (i64.const 1)))
      (br_if $again (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (global.get $total))

  (func $tail (export "tail call") (param $n i64) (result i64)
    (if (i64.eqz (local.get $n)) (then (return (global.get $total))))
    (global.set $total (i64.add (global.get $total) (local.get $n)))
    (return_call $tail (i64.sub (local.get $n) (i64.const 1))))

  (func (export "field") (param $n i64) (result i64) (local $cell (ref $cell))
    (local.set $cell (struct.new_default $cell))
    (loop $again
      (struct.set $cell $value (local.get $cell)
        (i64.add (struct.get $cell $value (local.get $cell)) (local.get $n)))
      (br_if $again (i64.ne (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))
    (struct.get $cell $value (local.get $cell))))
