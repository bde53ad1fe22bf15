# Finds the ONNX Runtime and Highway headers, or fetches them. Neither library is linked.
macro(find_headers)
  find_path(ORTOPS_ORT_INCLUDE onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session ${ARGN})
  # Older Highway releases cannot be used header-only; this file arrived after that.
  find_path(ORTOPS_HIGHWAY_INCLUDE hwy/contrib/math/fast_math-inl.h ${ARGN})
endmacro()

find_headers()
if(NOT ORTOPS_ORT_INCLUDE OR NOT ORTOPS_HIGHWAY_INCLUDE)
  set(fetched ${PROJECT_BINARY_DIR}/headers)
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch_headers.py ${fetched}
                  COMMAND_ERROR_IS_FATAL ANY)
  find_headers(HINTS ${fetched}/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endif()
