# For -DCMAKE_PROJECT_INCLUDE: compiles each type support as one file, in half the time.
function(join_type_supports)
  foreach(kind c cpp fastrtps_c fastrtps_cpp introspection_c)
    if(TARGET ${PROJECT_NAME}__rosidl_typesupport_${kind})
      set_target_properties(${PROJECT_NAME}__rosidl_typesupport_${kind}
        PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endif()
  endforeach()
  # These files cannot be joined, but they can share their standard headers.
  set(introspection ${PROJECT_NAME}__rosidl_typesupport_introspection_cpp)
  if(TARGET ${introspection})
    target_precompile_headers(${introspection} PRIVATE <algorithm> <array> <memory> <string> <vector>)
  endif()
endfunction()
cmake_language(DEFER CALL join_type_supports)
