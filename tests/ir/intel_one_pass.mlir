#blocked = #ttg.blocked<{sizePerThread = [1, 2], threadsPerWarp = [1, 32], warpsPerCTA = [1, 2], order = [1, 0]}>
#blocked1 = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [2], order = [0]}>
module attributes {triton_intel_gpu.min_sg_size = 16 : i32, triton_intel_gpu.support_bf16_conversion, triton_intel_gpu.support_dpas, triton_intel_gpu.support_sg_2d_block, triton_intel_gpu.target_arch = "spir64", "ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 2 : i32, ttg.target = "xpu", "ttg.threads-per-warp" = 32 : i32} {
  tt.func public @totals_so_far(%arg0: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %arg1: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %arg2: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %arg3: i32 {tt.divisibility = 16 : i32}) attributes {noinline = false} {
    %c0_i32 = arith.constant 0 : i32
    %c1024_i32 = arith.constant 1024 : i32
    %c128_i32 = arith.constant 128 : i32
    %cst = arith.constant dense<0.000000e+00> : tensor<1xf32, #ttg.slice<{dim = 1, parent = #blocked}>>
    %0 = tt.get_program_id x : i32
    %1 = arith.divsi %arg3, %c1024_i32 : i32
    %2 = arith.muli %0, %1 : i32
    %3 = tt.addptr %arg1, %2 : !tt.ptr<f32>, i32
    %4 = arith.muli %0, %arg3 : i32
    %5 = tt.addptr %arg0, %4 : !tt.ptr<f32>, i32
    %6 = tt.make_range {end = 128 : i32, start = 0 : i32} : tensor<128xi32, #ttg.slice<{dim = 0, parent = #blocked}>>
    %7 = tt.expand_dims %6 {axis = 0 : i32} : tensor<128xi32, #ttg.slice<{dim = 0, parent = #blocked}>> -> tensor<1x128xi32, #blocked>
    %8 = scf.for %arg4 = %c0_i32 to %arg3 step %c128_i32 iter_args(%arg5 = %cst) -> (tensor<1xf32, #ttg.slice<{dim = 1, parent = #blocked}>>)  : i32 {
      %9 = arith.remsi %arg4, %c1024_i32 : i32
      %10 = arith.cmpi eq, %9, %c0_i32 : i32
      %11 = arith.divsi %arg4, %c1024_i32 : i32
      %12 = tt.addptr %3, %11 : !tt.ptr<f32>, i32
      %13 = tt.splat %12 : !tt.ptr<f32> -> tensor<1x!tt.ptr<f32>, #blocked1>
      %14 = tt.splat %10 : i1 -> tensor<1xi1, #blocked1>
      %15 = ttg.convert_layout %arg5 : tensor<1xf32, #ttg.slice<{dim = 1, parent = #blocked}>> -> tensor<1xf32, #blocked1>
      tt.store %13, %15, %14 : tensor<1x!tt.ptr<f32>, #blocked1>
      %16 = tt.addptr %5, %arg4 : !tt.ptr<f32>, i32
      %17 = tt.splat %16 : !tt.ptr<f32> -> tensor<1x128x!tt.ptr<f32>, #blocked>
      %18 = tt.addptr %17, %7 : tensor<1x128x!tt.ptr<f32>, #blocked>, tensor<1x128xi32, #blocked>
      %19 = tt.load %18 : tensor<1x128x!tt.ptr<f32>, #blocked>
      %20 = "tt.reduce"(%19) <{axis = 1 : i32}> ({
      ^bb0(%arg6: f32, %arg7: f32):
        %22 = arith.addf %arg6, %arg7 : f32
        tt.reduce.return %22 : f32
      }) : (tensor<1x128xf32, #blocked>) -> tensor<1xf32, #ttg.slice<{dim = 1, parent = #blocked}>>
      %21 = arith.addf %arg5, %20 : tensor<1xf32, #ttg.slice<{dim = 1, parent = #blocked}>>
      scf.yield %21 : tensor<1xf32, #ttg.slice<{dim = 1, parent = #blocked}>>
    }
    tt.return
  }
}

{-#
  external_resources: {
    mlir_reproducer: {
      pipeline: "builtin.module(tritongpu-optimize-thread-locality)",
      disable_threading: true,
      verify_each: true
    }
  }
#-}
